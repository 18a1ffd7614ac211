"""The training library: the code that runs inside a trial's worker processes. It needs torch."""
