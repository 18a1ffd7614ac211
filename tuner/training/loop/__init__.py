"""The steps and the evaluation of a `trial.steps` loop."""
