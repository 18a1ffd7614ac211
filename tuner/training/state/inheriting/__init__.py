"""Going on from another trial's state under new hyperparameters, for forks and PBT."""
