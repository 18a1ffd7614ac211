"""The warm workers of all sweeps."""

import asyncio
import itertools
import logging
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tuner.engine.messages import Actor, Seat
from tuner.engine.worker import CONCURRENCY, Worker
from tuner.resources import Resources

log = logging.getLogger(__name__)

_WorkerActor = ray.remote(Worker)

_STOP_SECONDS = 30


@dataclass
class _Node:
    capacity: Resources
    unseated: Resources
    sizes: dict[Actor, Resources] = field(default_factory=dict)  # of all its workers
    idle: list[Actor] = field(default_factory=list)

    @property
    def unheld(self) -> Resources:
        return self.capacity - sum(self.sizes.values(), Resources(0))


class Pool:
    """Workers hold all of a node's slots between them. One of another size is made by ending idle ones."""

    def __init__(
        self,
        nodes: Mapping[str, Resources],
        environment: Mapping[str, str],
        spawn: Callable[[Coroutine[Any, Any, None]], None],
    ) -> None:
        self._nodes = {name: _Node(capacity, capacity) for name, capacity in nodes.items()}
        self._environment = environment
        self._spawn = spawn
        self._seats: dict[int, Seat] = {}
        self._numbers = itertools.count(1)

    @property
    def nodes(self) -> dict[str, Resources]:
        return {name: node.capacity for name, node in self._nodes.items()}

    @property
    def capacity(self) -> Resources:
        return sum(self.nodes.values(), Resources(0))

    def has_room(self, nodes: Sequence[str], size: Resources) -> bool:
        return all(self._nodes[name].unseated.room_for(size) >= n for name, n in Counter(nodes).items())

    def fill(self) -> list[Actor]:
        """Put a one-CPU worker in every slot that has none, with a GPU while there are any."""
        new = []
        for name, node in self._nodes.items():
            while (unheld := node.unheld).cpus > 0:
                new.append(self._create(name, Resources(1, min(unheld.gpus, 1))))
                node.idle.append(new[-1])
        return new

    def take(self, nodes: Sequence[str], size: Resources) -> tuple[Seat, ...]:
        assert self.has_room(nodes, size)
        seats = tuple(Seat(next(self._numbers), self._worker(name, size), size, name) for name in nodes)
        for seat in seats:
            self._seats[seat.number] = seat
            self._nodes[seat.node].unseated -= size
        return seats

    def put_back(self, seats: Iterable[Seat]) -> None:
        """For seats that have no process."""
        for seat in seats:
            if self._seats.pop(seat.number, None):
                node = self._nodes[seat.node]
                node.unseated += seat.size
                if seat.worker in node.sizes:
                    node.idle.append(seat.worker)

    async def vacate(self, seat: Seat) -> None:
        """End the seat's process. A worker that cannot do that is ended itself."""
        node = self._nodes[seat.node]
        if seat.worker not in node.sizes:
            return
        try:
            await asyncio.wait_for(seat.worker.stop.remote(seat.number), _STOP_SECONDS)
        except (RayError, TimeoutError):
            self._remove(node, seat.worker)

    def _worker(self, name: str, size: Resources) -> Actor:
        node = self._nodes[name]
        for worker in node.idle:
            if node.sizes[worker] == size:
                node.idle.remove(worker)
                return worker
        while node.idle and not node.unheld.room_for(size):
            lacks_gpus = node.unheld.gpus < size.gpus
            self._remove(node, max(node.idle, key=lambda idle: bool(node.sizes[idle].gpus) == lacks_gpus))
        return self._create(name, size)

    def _create(self, name: str, size: Resources) -> Actor:
        worker = _WorkerActor.options(
            num_cpus=size.cpus,
            num_gpus=size.gpus,
            max_concurrency=CONCURRENCY,
            scheduling_strategy=NodeAffinitySchedulingStrategy(name, soft=False),
        ).remote(size, self._environment)
        self._nodes[name].sizes[worker] = size
        self._spawn(self._watch(self._nodes[name], worker))
        return worker

    async def _watch(self, node: _Node, worker: Actor) -> None:
        was_warm = False
        with suppress(RayError):
            await worker.await_warm.remote()
            was_warm = True
            await worker.watch.remote()
        if worker in node.sizes:
            log.warning("A worker has died")
            self._remove(node, worker)
            if was_warm:  # one that cannot even start is tried again only when a trial needs it
                self.fill()

    def _remove(self, node: _Node, worker: Actor) -> None:
        if node.sizes.pop(worker, None):
            ray.kill(worker)
        if worker in node.idle:
            node.idle.remove(worker)
