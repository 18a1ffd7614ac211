"""Who gets how many workers. Pure functions: no Ray, clock or I/O."""
