"""What runs inside a worker's process. `protocol` is the one module here that needs no torch."""
