"""Finds state that the user's loop depends on, and that a checkpoint or a joining worker would not get."""
