"""Parameters that an Optuna objective asks for as it runs: their ranges, and the answers that it gets."""
