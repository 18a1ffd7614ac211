"""`make bench`: the same sweeps on the same cores, run by Elastic Tuner and by its peers in turns."""
