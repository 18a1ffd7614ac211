"""Trials that look at their own process."""

import atexit
import resource
import weakref

import torch

KEPT = torch.zeros(1)


def with_exit_hooks(trial):
    atexit.register(print, "at exit")
    weakref.finalize(KEPT, print, "finalized")


def page_faults(trial):
    """Of work like a step's, which frees all that it has allocated."""
    for _ in range(4):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        activations = [torch.ones(2**21) for _ in range(10)]
        del activations
        trial.report(faults=resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
