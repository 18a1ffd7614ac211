"""Queries, and what is worked out from their results. Nothing here writes."""
