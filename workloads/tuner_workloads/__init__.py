"""Real training functions, written on the public API alone."""
