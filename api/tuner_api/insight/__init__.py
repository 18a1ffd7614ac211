"""Computes what the page shows: rankings, downsampled curves, slot usage and parameter importance."""
