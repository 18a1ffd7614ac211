"""`tuner.cached`, its keys and its files."""
