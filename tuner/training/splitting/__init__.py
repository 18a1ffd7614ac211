"""Resizes any PyTorch program: a model's call is cut by rows, and other workers compute some shards."""
