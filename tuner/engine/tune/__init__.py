"""A sweep as a Ray Tune experiment: its driver, searcher, scheduler and Trainable."""
