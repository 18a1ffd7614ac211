"""A sweep as a Ray Tune experiment, which chooses parameters, prunes trials and sizes them."""
