"""Decides whether the workers that have been granted fit the cluster's GPUs, wherever the GPUs are.

Adding up fractions is not enough: two GPUs hold two workers of 0.6, and not three.
"""

from collections.abc import Sequence

from tuner.allocation.model import Place
from tuner.allocation.room import Room
from tuner.resources import Resources


class GpuPacking:
    def __init__(self, total: Resources) -> None:
        self._total = total
        self._room = Room.of(total)
        self._workers: list[Resources] = []
        self._devices: dict[Place, int] = {}

    def count(self, worker: Resources) -> int:
        return self._room.count(worker)

    def add(self, worker: Resources, count: int, places: Sequence[Place] = ()) -> bool:
        """Add all of these workers or none. `places` are where the first of them are running now.

        Those stay together if they can, so trials that fit the GPUs as they run are never refused.
        """
        room = self._room.copy()
        for index in range(count):
            device = self._device_at(places[index]) if worker.gpu_units and index < len(places) else None
            if device is None or not room.fits(worker, device):
                device = room.best_device(worker)
            if not room.fits(worker, device):
                return bool(room.shared) and self._pack_anew([*self._workers, *[worker] * count])
            room.take(worker, device)
        self._room = room
        self._workers += [worker] * count
        return True

    def _device_at(self, place: Place) -> int:
        """These numbers are negative, which sets them apart from those that `Room` chooses."""
        return self._devices.setdefault(place, -1 - len(self._devices))

    def _pack_anew(self, workers: list[Resources]) -> bool:
        """Best fit, with the largest workers first."""
        room = Room.of(self._total)
        for worker in sorted(workers, key=lambda worker: float(worker.gpus), reverse=True):
            if not room.fits(worker, device := room.best_device(worker)):
                return False
            room.take(worker, device)
        self._room, self._workers = room, workers
        return True
