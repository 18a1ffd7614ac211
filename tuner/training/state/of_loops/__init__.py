"""The state that only a `trial.steps` loop has: that of its loader and its shards."""
