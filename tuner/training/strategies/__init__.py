"""The training methods that a sweep file can choose. Each is defined over shards, and never over workers."""
