"""A trial's processes, and the protocol between them and the engine. Nothing here imports torch."""
