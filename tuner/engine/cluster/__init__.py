"""Starts or joins a Ray cluster, and follows its nodes."""
