"""The worker actors of all sweeps. A worker keeps its slots between trials, so that it stays warm."""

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
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tuner.artifacts.backends import Backend
from tuner.engine.messages import Actor, EngineConfig
from tuner.engine.workers import health
from tuner.engine.workers.worker import CONCURRENCY, Worker
from tuner.resources import Resources

log = logging.getLogger(__name__)

Spawn = Callable[[Coroutine[Any, Any, None]], "asyncio.Task[None]"]

_WorkerActor = ray.remote(Worker)

_CLOSE_SECONDS = 2
_INSTALL_SECONDS = 4 * 3600  # for a sweep's `requirements`. Ray's own limit is 10 minutes
_DEAD_NODE_LISTED_SECONDS = 5  # after a call to it has failed
_NOTHING = Resources(0)


@dataclass(frozen=True)
class WorkerKind:
    """Workers of one kind can stand in for each other."""

    size: Resources
    requirements: tuple[str, ...] = ()


@dataclass(eq=False)
class PooledWorker:
    actor: Actor
    kind: WorkerKind
    idle_since: float | None = None
    has_started: bool = False
    lost_because: str | None = None


@dataclass(frozen=True)
class Reservation:
    """A worker set aside for one process of a trial. `id` is that process's id, and only ever rises."""

    id: int
    worker: PooledWorker
    size: Resources
    node: str


@dataclass
class _Node:
    name: str
    capacity: Resources
    checks: int = 0  # of whether it is alive, which are under way
    reserved: Resources = _NOTHING
    workers: list[PooledWorker] = field(default_factory=list)

    @property
    def usable(self) -> Resources:
        """Includes its reservations, even if the node has shrunk or is gone."""
        free = _NOTHING if self.checks else self.capacity
        return Resources(max(free.cpus, self.reserved.cpus), max(free.gpus, self.reserved.gpus))

    @property
    def held(self) -> Resources:
        return sum((worker.kind.size for worker in self.workers), _NOTHING)

    @property
    def idle(self) -> list[PooledWorker]:
        return [worker for worker in self.workers if worker.idle_since]


class Pool:
    def __init__(self, config: EngineConfig, backend: Backend, spawn: Spawn) -> None:
        self._nodes = {name: _Node(name, capacity) for name, capacity in config.nodes.items()}
        self._config, self._backend, self._spawn = config, backend, spawn
        self._is_embedded = not config.settings.ray_address
        self._unplaced: list[PooledWorker] = []  # that wait in Ray for a node with room
        self._ids = itertools.count(1)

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
            if name not in nodes and not node.reserved.cpus and not node.workers:
                del self._nodes[name]

    def has_room(self, nodes: Sequence[str], size: Resources) -> bool:
        return all(self._room(name, size) >= count for name, count in Counter(nodes).items())

    def free_nodes(self, size: Resources, near: str) -> tuple[str, ...]:
        """A node for each further worker of this size that fits, with the node `near` first."""
        names = sorted(self._nodes, key=lambda name: name != near)
        return tuple(name for name in names for _ in range(self._room(name, size)))

    def fill(self) -> list[Actor]:
        """Put a one-CPU worker in every slot that has none, with a GPU while there are any."""
        new = []
        for node in self._nodes.values():
            while (unheld := node.capacity - node.held).cpus > 0:
                new.append(self._create(WorkerKind(Resources(1, min(unheld.gpus, 1))), node))
                new[-1].idle_since = time.monotonic()
        return [worker.actor for worker in new]

    def request(self, lacking: Mapping[WorkerKind, int]) -> None:
        """Keep this many workers waiting for a node. Ray's autoscaler adds nodes for actors that wait."""
        placed = [worker for node in self._nodes.values() for worker in node.workers]
        wanted = Counter(lacking) - Counter(worker.kind for worker in placed if worker.idle_since)
        if not all(
            worker.has_started for worker in placed
        ):  # a waiting worker could take the CPUs that it needs
            wanted.clear()
        for worker in list(self._unplaced):
            wanted[worker.kind] -= 1
            if wanted[worker.kind] < 0:
                self._unplaced.remove(worker)
                ray.kill(worker.actor)
        self._unplaced += [self._create(kind, None) for kind in wanted.elements()]

    def remove_idle(self, idle_seconds: float) -> None:
        for node in self._nodes.values():
            for worker in node.idle:
                if time.monotonic() - (worker.idle_since or 0) > idle_seconds:
                    self._remove(node, worker)

    def reserve(self, nodes: Sequence[str], kind: WorkerKind) -> list[Reservation]:
        assert self.has_room(nodes, kind.size)
        for name in nodes:
            self._nodes[name].reserved += kind.size
        return [Reservation(next(self._ids), self._worker(self._nodes[n], kind), kind.size, n) for n in nodes]

    def release(self, reservations: Iterable[Reservation]) -> None:
        """Their processes must have stopped."""
        for reservation in reservations:
            self._nodes[reservation.node].reserved -= reservation.size
            reservation.worker.idle_since = time.monotonic()

    async def stop_process(self, reservation: Reservation) -> None:
        """Return once the process is gone. A worker that cannot stop it, or has yet to start, is killed."""
        worker, node = reservation.worker, self._nodes[reservation.node]
        limit = None if worker.has_started else health.SILENT_SECONDS  # else its heartbeat is watched
        try:
            await asyncio.wait_for(worker.actor.stop.remote(reservation.id), limit)
        except (RayError, TimeoutError):
            self._lose(node, worker)

    def _room(self, name: str, size: Resources) -> int:
        node = self._nodes.get(name)
        return (node.usable - node.reserved).room_for(size) if node else 0

    def _worker(self, node: _Node, kind: WorkerKind) -> PooledWorker:
        """An idle worker of this kind. Failing that, a new one, which replaces idle ones of other kinds."""
        if worker := next((worker for worker in node.idle if worker.kind == kind), None):
            worker.idle_since = None
            return worker
        while node.idle and not (unheld := node.capacity - node.held).room_for(kind.size):
            lacks_gpus = unheld.gpus < kind.size.gpus
            self._remove(node, max(node.idle, key=lambda idle: bool(idle.kind.size.gpus) == lacks_gpus))
        return self._create(kind, node)

    def _create(self, kind: WorkerKind, node: _Node | None) -> PooledWorker:
        template = self._config.fork_template if kind == WorkerKind(Resources(1)) else None
        packages = {"pip": list(kind.requirements), "config": {"setup_timeout_seconds": _INSTALL_SECONDS}}
        actor = _WorkerActor.options(
            num_cpus=kind.size.cpus,
            num_gpus=kind.size.gpus,
            max_concurrency=CONCURRENCY,
            scheduling_strategy=_on(node) if node else "DEFAULT",
            runtime_env=packages if kind.requirements else {},
        ).remote(kind.size, self._config.environment, template, self._backend, bool(kind.requirements))
        worker = PooledWorker(actor, kind)
        if node:
            node.workers.append(worker)
        self._spawn(self._watch(worker, node))
        return worker

    async def _watch(self, worker: PooledWorker, node: _Node | None) -> None:
        try:
            name = await worker.actor.node_id.remote()
            worker.has_started = True
            worker.actor.await_warm.remote()
            if node := node or self._place(worker, name):
                worker.lost_because = await health.await_failure(worker.actor)
        except RayError as error:
            worker.has_started &= not isinstance(error, RayTaskError)  # its fork server could not start
        if worker in self._unplaced:
            self._unplaced.remove(worker)
        elif node and worker in node.workers:
            why = worker.lost_because or ("it died" if worker.has_started else "it could not start")
            log.warning("A worker is lost: %s", why)
            self._lose(node, worker)

    def _place(self, worker: PooledWorker, name: str) -> _Node | None:
        """Add a worker from `request` to the node where Ray has put it, unless another needs the room."""
        if worker not in self._unplaced:
            return None
        self._unplaced.remove(worker)
        node = self._nodes.setdefault(name, _Node(name, _NOTHING))
        if not all(each.has_started for each in node.workers):
            self._spawn(_close(worker.actor))
            return None
        node.workers.append(worker)
        worker.idle_since = time.monotonic()
        return node

    def _lose(self, node: _Node, worker: PooledWorker) -> None:
        async def check_node() -> None:
            try:
                await _ping.options(scheduling_strategy=_on(node)).remote()
            except RayError:
                await asyncio.sleep(_DEAD_NODE_LISTED_SECONDS)
            node.checks -= 1

        if worker not in node.workers:
            return
        self._remove(node, worker)
        if not self._is_embedded:
            # Ray takes half a minute to declare a node dead. No trial may be sent there meanwhile.
            node.checks += 1
            self._spawn(check_node())
        elif worker.has_started:  # one that could not start is tried again only when a trial needs it
            self.fill()

    def _remove(self, node: _Node, worker: PooledWorker) -> None:
        node.workers.remove(worker)
        self._spawn(_close(worker.actor))


def _on(node: _Node) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node.name, soft=False)


@ray.remote(num_cpus=0, max_retries=0)
def _ping() -> None:
    pass


async def _close(actor: Actor) -> None:
    with suppress(RayError, TimeoutError):
        await asyncio.wait_for(actor.close.remote(), _CLOSE_SECONDS)
    ray.kill(actor)
