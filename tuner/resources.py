"""A number of CPUs and GPUs, as a worker needs or a node provides. One slot is one CPU."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Resources:
    cpus: int
    gpus: int = 0

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(self.cpus + other.cpus, self.gpus + other.gpus)

    def __sub__(self, other: "Resources") -> "Resources":
        return self + other * -1

    def __mul__(self, count: int) -> "Resources":
        return Resources(self.cpus * count, self.gpus * count)

    def room_for(self, worker: "Resources") -> int:
        """Return how many workers of the given size fit into these resources."""
        by_cpus = self.cpus // worker.cpus
        return max(0, min(by_cpus, self.gpus // worker.gpus) if worker.gpus else by_cpus)
