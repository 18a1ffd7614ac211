"""A trial's metrics: their sources, how those merge into numbered reports, and their summaries."""
