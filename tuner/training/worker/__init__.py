"""This process as one of a trial's workers."""
