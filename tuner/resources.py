"""A number of CPUs and GPUs, as a worker needs or a node provides. One slot is one CPU."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

# Fractions of a GPU are exact multiples of 1/10,000, which is also Ray's precision.
UNITS_PER_GPU = 10_000

Gpus = int | Fraction


@dataclass(frozen=True)
class Resources:
    """A worker has a whole number of GPUs, or a fraction of one. A node has a whole number."""

    cpus: int
    gpus: Gpus = 0

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(self.cpus + other.cpus, self.gpus + other.gpus)

    def __sub__(self, other: "Resources") -> "Resources":
        return self + other * -1

    def __mul__(self, count: int) -> "Resources":
        return Resources(self.cpus * count, self.gpus * count)

    @cached_property
    def gpu_units(self) -> int:
        """The part of a shared GPU that a worker of this size takes. It is 0 for one that shares none."""
        return int(self.gpus * UNITS_PER_GPU) if 0 < self.gpus < 1 else 0

    def room_for(self, worker: "Resources") -> int:
        """Return how many workers of the given size fit into these resources, each fraction on one GPU."""
        room = self.cpus // worker.cpus
        if worker.gpu_units:
            room = min(room, math.floor(self.gpus) * (UNITS_PER_GPU // worker.gpu_units))
        elif worker.gpus:
            room = min(room, self.gpus // worker.gpus)
        return max(0, room)

    def gpus_for(self, workers: int) -> int:
        """Return how many GPUs this many workers of this size occupy, if they share them with no others."""
        if self.gpu_units:
            return -(-workers // (UNITS_PER_GPU // self.gpu_units))
        return int(self.gpus) * workers


def exact_gpus(number: float) -> Gpus:
    """Read a number as the decimal that was typed. It is rounded down, so that n workers of 1/n fit a GPU."""
    exact = Fraction(math.floor(Fraction(str(number)) * UNITS_PER_GPU), UNITS_PER_GPU)
    return int(exact) if exact.denominator == 1 else exact


def plain_gpus(gpus: Gpus) -> int | float:
    """For JSON, for messages and for Ray. A whole number stays an int."""
    return int(gpus) if gpus.denominator == 1 else float(gpus)
