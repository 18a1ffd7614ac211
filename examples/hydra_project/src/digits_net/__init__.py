"""A small network for handwritten digits."""
