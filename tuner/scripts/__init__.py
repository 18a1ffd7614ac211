"""Runs a trial that is a program, and reads its output."""
