"""The time to a target accuracy on LCBench's learning curves, beside Optuna and Ray Tune."""
