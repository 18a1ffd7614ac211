"""Searches over tables of learning curves on a virtual clock, beside Optuna's. `search.py` is the command."""
