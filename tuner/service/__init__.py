"""Runs the API and the engine as two processes, and sees to it that nothing outlives them."""
