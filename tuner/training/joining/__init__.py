"""What a new worker does while the others still train, so that they wait less for it."""
