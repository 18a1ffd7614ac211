"""Resizes a library's Trainer. The leader runs the real Trainer, and followers only compute shards for it."""
