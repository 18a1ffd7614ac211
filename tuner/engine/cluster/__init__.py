"""Starts or joins a Ray cluster."""
