"""Turns a user's DataLoader into repeatable batches, and cuts them into shards."""
