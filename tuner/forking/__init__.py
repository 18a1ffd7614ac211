"""The fork server, its client and the sweeps' templates, and the trial processes that they fork."""
