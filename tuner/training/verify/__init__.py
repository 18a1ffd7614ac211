"""`tuner verify`: runs a trial with and without resizes, and compares the results."""
