"""The free CPUs and GPUs of one node, where a fraction must fit on a single GPU."""

import itertools
from dataclasses import dataclass, field, replace

from tuner.resources import UNITS_PER_GPU, Resources


@dataclass(slots=True)
class Room:
    """A GPU is unused, or held whole, or shared by workers that each have a fraction of it.

    A shared GPU is known by a `device` number, which is only a label: the first worker that names a number
    turns any unused GPU into that device, and the last one to leave turns it back. A worker without a
    fraction has the device None.
    """

    cpus: int
    unused_gpus: int
    shared: dict[int, int] = field(default_factory=dict)  # the units that are taken of each device

    @classmethod
    def of(cls, capacity: Resources) -> "Room":
        return cls(capacity.cpus, int(capacity.gpus))

    def copy(self) -> "Room":
        return replace(self, shared=dict(self.shared))

    def count(self, worker: Resources) -> int:
        """Return how many more workers of this size fit."""
        room = self.cpus // worker.cpus
        if units := worker.gpu_units:
            beside_others = sum(max(0, UNITS_PER_GPU - taken) // units for taken in self.shared.values())
            room = min(room, beside_others + max(0, self.unused_gpus) * (UNITS_PER_GPU // units))
        elif worker.gpus:
            room = min(room, self.unused_gpus // worker.gpus)
        return max(0, room)

    def fits(self, worker: Resources, device: int | None) -> bool:
        if worker.cpus > self.cpus:
            return False
        if device is not None and device in self.shared:
            return self.shared[device] + worker.gpu_units <= UNITS_PER_GPU
        return not worker.gpus or worker.gpus <= self.unused_gpus

    def best_device(self, worker: Resources) -> int | None:
        """Return the fullest device that has room, or else a new one. This keeps the most GPUs unused."""
        if not (units := worker.gpu_units):
            return None
        fitting = [(-taken, each) for each, taken in self.shared.items() if taken + units <= UNITS_PER_GPU]
        return min(fitting)[1] if fitting else self.new_device()

    def new_device(self) -> int:
        return next(device for device in itertools.count() if device not in self.shared)

    def take(self, worker: Resources, device: int | None) -> None:
        """This does not check for room, so what is free may become negative."""
        self.cpus -= worker.cpus
        if device is None:
            self.unused_gpus -= int(worker.gpus)
        else:
            self.unused_gpus -= device not in self.shared
            self.shared[device] = self.shared.get(device, 0) + worker.gpu_units

    def give_back(self, worker: Resources, device: int | None) -> None:
        self.cpus += worker.cpus
        if device is None:
            self.unused_gpus += int(worker.gpus)
        elif left := self.shared.pop(device) - worker.gpu_units:
            self.shared[device] = left
        else:
            self.unused_gpus += 1
