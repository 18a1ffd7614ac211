"""Changes to sweeps and trials."""
