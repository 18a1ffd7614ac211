"""The warm workers of all sweeps."""

import asyncio
import itertools
import logging
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError

from tuner.engine.messages import Actor, Seat
from tuner.engine.worker import CONCURRENCY, Worker
from tuner.resources import Resources

log = logging.getLogger(__name__)

_WorkerActor = ray.remote(Worker)

_STOP_SECONDS = 30


class Pool:
    """Workers hold all the slots between them. One of another size is made by ending idle ones."""

    def __init__(
        self,
        capacity: Resources,
        environment: Mapping[str, str],
        spawn: Callable[[Coroutine[Any, Any, None]], None],
    ) -> None:
        self.capacity = capacity
        self._environment = environment
        self._spawn = spawn
        self._sizes: dict[Actor, Resources] = {}
        self._idle: list[Actor] = []
        self._seats: dict[int, Seat] = {}
        self._numbers = itertools.count(1)

    def room_for(self, size: Resources) -> int:
        return (self.capacity - sum((seat.size for seat in self._seats.values()), Resources(0))).room_for(
            size
        )

    def fill(self) -> list[Actor]:
        """Put a one-CPU worker in every slot that has none, with a GPU while there are any."""
        new = []
        while (unheld := self._unheld()).cpus > 0:
            new.append(self._create(Resources(1, min(unheld.gpus, 1))))
        self._idle += new
        return new

    def take(self, workers: int, size: Resources) -> tuple[Seat, ...]:
        assert workers <= self.room_for(size)
        seats = tuple(Seat(next(self._numbers), self._worker(size), size) for _ in range(workers))
        self._seats |= {seat.number: seat for seat in seats}
        return seats

    def put_back(self, seat: Seat) -> None:
        """For a seat that has no process."""
        if self._seats.pop(seat.number, None) and seat.worker in self._sizes:
            self._idle.append(seat.worker)

    async def vacate(self, seat: Seat) -> None:
        """End the seat's process. A worker that cannot do that is ended itself."""
        if seat.worker not in self._sizes:
            return
        try:
            await asyncio.wait_for(seat.worker.stop.remote(seat.number), _STOP_SECONDS)
        except (RayError, TimeoutError):
            self._remove(seat.worker)

    def _unheld(self) -> Resources:
        return self.capacity - sum(self._sizes.values(), Resources(0))

    def _worker(self, size: Resources) -> Actor:
        for worker in self._idle:
            if self._sizes[worker] == size:
                self._idle.remove(worker)
                return worker
        while self._idle and not self._unheld().room_for(size):
            lacks_gpus = self._unheld().gpus < size.gpus
            self._remove(max(self._idle, key=lambda idle: bool(self._sizes[idle].gpus) == lacks_gpus))
        return self._create(size)

    def _create(self, size: Resources) -> Actor:
        options = {"num_cpus": size.cpus, "num_gpus": size.gpus, "max_concurrency": CONCURRENCY}
        worker = _WorkerActor.options(**options).remote(size, self._environment)
        self._sizes[worker] = size
        self._spawn(self._watch(worker))
        return worker

    async def _watch(self, worker: Actor) -> None:
        was_warm = False
        with suppress(RayError):
            await worker.await_warm.remote()
            was_warm = True
            await worker.watch.remote()
        if worker in self._sizes:
            log.warning("A worker has died")
            self._remove(worker)
            if was_warm:  # one that cannot even start is tried again only when a trial needs it
                self.fill()

    def _remove(self, worker: Actor) -> None:
        if self._sizes.pop(worker, None):
            ray.kill(worker)
        if worker in self._idle:
            self._idle.remove(worker)
