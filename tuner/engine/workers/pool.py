"""The warm workers of all sweeps."""

import asyncio
import itertools
import logging
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayError

from tuner.artifacts.backends import Backend
from tuner.engine.messages import Actor, EngineConfig, Kind, Seat
from tuner.engine.tune.drivers import on
from tuner.engine.workers.worker import CONCURRENCY, Worker
from tuner.resources import Resources

log = logging.getLogger(__name__)

_WorkerActor = ray.remote(Worker)

_STOP_SECONDS = 30
_CLOSE_SECONDS = 2
_FORGETTING_SECONDS = 5  # by when a dead node has left Ray's list
_NOTHING = Resources(0)


@dataclass
class _Node:
    name: str
    capacity: Resources
    doubts: int = 0  # whether it lives
    seated: Resources = _NOTHING
    kinds: dict[Actor, Kind] = field(default_factory=dict)  # of all its workers
    idle: dict[Actor, float] = field(default_factory=dict)  # since when

    @property
    def usable(self) -> Resources:
        """Seats that are on it count, even if it has shrunk or gone."""
        open_ = _NOTHING if self.doubts else self.capacity
        return Resources(max(open_.cpus, self.seated.cpus), max(open_.gpus, self.seated.gpus))

    @property
    def held(self) -> Resources:
        return sum((kind.size for kind in self.kinds.values()), _NOTHING)


class Pool:
    """A worker keeps its slots between trials. One of another kind is made by ending idle ones."""

    def __init__(
        self,
        config: EngineConfig,
        place: Backend,
        spawn: Callable[[Coroutine[Any, Any, None]], None],
    ) -> None:
        self._nodes = {name: _Node(name, capacity) for name, capacity in config.nodes.items()}
        self._config = config
        self._is_embedded = not config.settings.ray_address
        self._place = place
        self._spawn = spawn
        self._seats: dict[int, Seat] = {}
        self._numbers = itertools.count(1)

    @property
    def nodes(self) -> dict[str, Resources]:
        return {name: node.usable for name, node in self._nodes.items()}

    @property
    def capacity(self) -> Resources:
        return sum(self.nodes.values(), _NOTHING)

    @property
    def held(self) -> dict[str, Resources]:
        return {name: node.held for name, node in self._nodes.items()}

    def set_nodes(self, nodes: Mapping[str, Resources]) -> None:
        for name in {**self._nodes, **nodes}:
            node = self._nodes.setdefault(name, _Node(name, _NOTHING))
            node.capacity = nodes.get(name, _NOTHING)
            if name not in nodes and not node.seated.cpus:
                del self._nodes[name]

    def has_room(self, nodes: Sequence[str], size: Resources) -> bool:
        wanted = ((self._nodes[name], count) for name, count in Counter(nodes).items())
        return all((node.usable - node.seated).room_for(size) >= count for node, count in wanted)

    def fill(self) -> list[Actor]:
        """Put a one-CPU worker in every slot that has none, with a GPU while there are any."""
        new = []
        for name, node in self._nodes.items():
            while (unheld := node.capacity - node.held).cpus > 0:
                new.append(self._create(name, Kind(Resources(1, min(unheld.gpus, 1)))))
                node.idle[new[-1]] = time.monotonic()
        return new

    def give_back(self, idle_seconds: float) -> None:
        for node in self._nodes.values():
            for worker in [w for w, since in node.idle.items() if time.monotonic() - since > idle_seconds]:
                self._remove(node, worker)

    def take(self, nodes: Sequence[str], kind: Kind) -> tuple[Seat, ...]:
        assert self.has_room(nodes, kind.size)
        seats = tuple(Seat(next(self._numbers), self._worker(name, kind), kind.size, name) for name in nodes)
        for seat in seats:
            self._seats[seat.number] = seat
            self._nodes[seat.node].seated += seat.size
        return seats

    def put_back(self, seats: Iterable[Seat]) -> None:
        """For seats that have no process."""
        for seat in seats:
            if self._seats.pop(seat.number, None):
                node = self._nodes[seat.node]
                node.seated -= seat.size
                if seat.worker in node.kinds:
                    node.idle[seat.worker] = time.monotonic()

    async def vacate(self, seat: Seat) -> None:
        """End the seat's process. A worker that cannot do that is ended itself."""
        node = self._nodes.get(seat.node)
        if node is None or seat.worker not in node.kinds:
            return
        try:
            await asyncio.wait_for(seat.worker.stop.remote(seat.number), _STOP_SECONDS)
        except (RayError, TimeoutError):
            self._lose(node, seat.worker)

    def _worker(self, name: str, kind: Kind) -> Actor:
        node = self._nodes[name]
        for worker in node.idle:
            if node.kinds[worker] == kind:
                del node.idle[worker]
                return worker
        while node.idle and not (unheld := node.capacity - node.held).room_for(kind.size):
            lacks_gpus = unheld.gpus < kind.size.gpus
            self._remove(
                node, max(node.idle, key=lambda idle: bool(node.kinds[idle].size.gpus) == lacks_gpus)
            )
        return self._create(name, kind)

    def _create(self, name: str, kind: Kind) -> Actor:
        nursery = self._config.nursery if kind == Kind(Resources(1)) else None
        worker = _WorkerActor.options(
            num_cpus=kind.size.cpus,
            num_gpus=kind.size.gpus,
            max_concurrency=CONCURRENCY,
            scheduling_strategy=on(name),
            runtime_env={"pip": list(kind.requirements)} if kind.requirements else {},
        ).remote(kind.size, self._config.environment, nursery, self._place)
        self._nodes[name].kinds[worker] = kind
        self._spawn(self._watch(self._nodes[name], worker))
        return worker

    async def _watch(self, node: _Node, worker: Actor) -> None:
        was_warm = False
        with suppress(RayError):
            await worker.await_warm.remote()
            was_warm = True
            await worker.watch.remote()
        if worker in node.kinds:
            log.warning("A worker has died" if was_warm else "A worker could not start")
            self._lose(node, worker)
            if was_warm and self._is_embedded:  # one that cannot start is tried again when a trial needs it
                self.fill()

    def _lose(self, node: _Node, worker: Actor) -> None:
        """Ray takes half a minute to declare a node dead. Meanwhile no trial must be sent there."""

        async def ask() -> None:
            try:
                await _ping.options(scheduling_strategy=on(node.name)).remote()
            except RayError:
                await asyncio.sleep(_FORGETTING_SECONDS)
            node.doubts -= 1

        self._remove(node, worker)
        if not self._is_embedded:  # whose one node is ours
            node.doubts += 1
            self._spawn(ask())

    def _remove(self, node: _Node, worker: Actor) -> None:
        node.idle.pop(worker, None)
        if node.kinds.pop(worker, None):
            self._spawn(_end(worker))


@ray.remote(num_cpus=0, max_retries=0)
def _ping() -> None:
    pass


async def _end(worker: Actor) -> None:
    with suppress(RayError, TimeoutError):
        await asyncio.wait_for(worker.close.remote(), _CLOSE_SECONDS)
    ray.kill(worker)
