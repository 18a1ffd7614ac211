"""Which parameters a trial gets, and whether it goes on at a rung. Nothing here does I/O or imports Ray."""
