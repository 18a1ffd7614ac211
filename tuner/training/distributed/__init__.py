"""Communication between the workers of one trial."""
