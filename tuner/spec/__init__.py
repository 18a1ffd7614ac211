"""Reads and validates the sweep file, and samples each trial's parameters from it."""
