"""The training methods that a sweep file can select.

Each method is defined in terms of shards, so its result does not depend on the number of workers.
"""
