"""New sweeps that are made from the trials of others."""
