"""`tuner.optimize`, which runs the trials of an Optuna study as a sweep."""
