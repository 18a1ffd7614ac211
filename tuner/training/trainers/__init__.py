"""Saves and restores a library's Trainer between two of its steps."""
