"""This folder is put on a script's PYTHONPATH."""
