"""The objects that the user's code can reach, and their changes since training began."""
