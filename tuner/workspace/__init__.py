"""A trial's folder: its own view of the project, and the files that it leaves there."""
