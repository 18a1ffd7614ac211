"""Uploaded code, checkpoints and trials' files, in a folder or a bucket."""
