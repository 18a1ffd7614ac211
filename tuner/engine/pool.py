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

log = logging.getLogger(__name__)

_WorkerActor = ray.remote(Worker)

_STOP_SECONDS = 30


class Pool:
    """Workers hold all the slots between them. One of another size is made by ending idle ones."""

    def __init__(
        self, slots: int, environment: Mapping[str, str], spawn: Callable[[Coroutine[Any, Any, None]], None]
    ) -> None:
        self.slots = slots
        self._environment = environment
        self._spawn = spawn
        self._cpus: dict[Actor, int] = {}
        self._idle: list[Actor] = []
        self._seats: dict[int, Seat] = {}
        self._numbers = itertools.count(1)

    @property
    def free_slots(self) -> int:
        return self.slots - sum(seat.cpus for seat in self._seats.values())

    def fill(self) -> list[Actor]:
        """Put a one-CPU worker in every slot that has none."""
        new = [self._create(1) for _ in range(self.slots - sum(self._cpus.values()))]
        self._idle += new
        return new

    def take(self, workers: int, cpus: int) -> tuple[Seat, ...]:
        assert workers * cpus <= self.free_slots
        seats = tuple(Seat(next(self._numbers), self._worker(cpus), cpus) for _ in range(workers))
        self._seats |= {seat.number: seat for seat in seats}
        return seats

    def put_back(self, seat: Seat) -> None:
        """For a seat that has no process."""
        if self._seats.pop(seat.number, None) and seat.worker in self._cpus:
            self._idle.append(seat.worker)

    async def vacate(self, seat: Seat) -> None:
        """End the seat's process. A worker that cannot do that is ended itself."""
        if seat.worker not in self._cpus:
            return
        try:
            await asyncio.wait_for(seat.worker.stop.remote(seat.number), _STOP_SECONDS)
        except (RayError, TimeoutError):
            self._remove(seat.worker)

    def _worker(self, cpus: int) -> Actor:
        for worker in self._idle:
            if self._cpus[worker] == cpus:
                self._idle.remove(worker)
                return worker
        while self._idle and sum(self._cpus.values()) + cpus > self.slots:
            self._remove(self._idle[-1])
        return self._create(cpus)

    def _create(self, cpus: int) -> Actor:
        worker = _WorkerActor.options(num_cpus=cpus, max_concurrency=CONCURRENCY).remote(
            cpus, self._environment
        )
        self._cpus[worker] = cpus
        self._spawn(self._watch(worker))
        return worker

    async def _watch(self, worker: Actor) -> None:
        was_warm = False
        with suppress(RayError):
            await worker.await_warm.remote()
            was_warm = True
            await worker.watch.remote()
        if worker in self._cpus:
            log.warning("A worker has died")
            self._remove(worker)
            if was_warm:  # one that cannot even start is tried again only when a trial needs it
                self.fill()

    def _remove(self, worker: Actor) -> None:
        if self._cpus.pop(worker, None):
            ray.kill(worker)
        if worker in self._idle:
            self._idle.remove(worker)
