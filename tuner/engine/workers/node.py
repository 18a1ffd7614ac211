"""The pool's record of one node: what trials have reserved, and what the workers hold in Ray."""

import asyncio
from dataclasses import dataclass, field

from tuner.allocation.memory import NodeMemory
from tuner.allocation.room import Room
from tuner.engine.messages import Actor
from tuner.resources import Resources

NOTHING = Resources(0)

MAX_RECEIVERS = 6  # calls of one worker's `receive` at once


@dataclass(frozen=True)
class WorkerKind:
    """Workers of one kind can stand in for each other, unless they share different GPUs."""

    size: Resources
    requirements: tuple[str, ...] = ()


@dataclass(eq=False)
class PooledWorker:
    actor: Actor
    kind: WorkerKind
    device: int | None = None  # the shared GPU of which it has a fraction
    idle_since: float | None = None
    has_started: bool = False
    lost_because: str | None = None
    sweep: str | None = None  # of its latest trial, whose imports it may have preloaded
    running: set[int] = field(default_factory=set)  # the ids of its reservations
    suspended: set[int] = field(default_factory=set)  # the ids of its processes that hold no slot
    borrowed_cpus: int = 0  # that an idle worker with suspended processes holds in Ray in its place
    receivers: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(MAX_RECEIVERS))

    @property
    def held_cpus(self) -> int:
        return self.kind.size.cpus - self.borrowed_cpus


@dataclass(frozen=True)
class Hardware:
    """All that a node has, with what other programs hold."""

    total: Resources
    gpu_model: str = ""  # Ray's accelerator type, if it knows one


@dataclass
class Node:
    name: str
    capacity: Resources
    hardware: Hardware = Hardware(NOTHING)
    memory: NodeMemory | None = None  # as of its latest reading
    checks: int = 0  # of whether it is alive, which are under way
    withheld_gpus: int = 0  # of its capacity, which Ray has failed to give to a worker
    workers: list[PooledWorker] = field(default_factory=list)
    holders: dict[int, Actor] = field(default_factory=dict)  # a `GpuHolder` for each device that has workers
    _taken: Room = field(default_factory=lambda: Room(0, 0))  # by reservations, so its counts are negative

    @property
    def reserved(self) -> Resources:
        """A shared GPU counts as a whole one."""
        return Resources(-self._taken.cpus, -self._taken.unused_gpus)

    @property
    def usable(self) -> Resources:
        """Includes its reservations, even if the node has shrunk or is gone."""
        free, reserved = NOTHING if self.checks else self.capacity, self.reserved
        return Resources(max(free.cpus, reserved.cpus), max(free.gpus - self.withheld_gpus, reserved.gpus))

    @property
    def room(self) -> Room:
        """What is not reserved. Idle workers make way, so they take none of it."""
        free = self.usable - self.reserved
        return Room(free.cpus, int(free.gpus), dict(self._taken.shared))

    @property
    def held(self) -> Resources:
        """What its workers and holders have asked Ray for."""
        gpus = sum(int(worker.kind.size.gpus) for worker in self.workers) + len(self.holders)
        return Resources(sum(worker.held_cpus for worker in self.workers), gpus)

    @property
    def unheld(self) -> Resources:
        return self.capacity - self.held - Resources(0, self.withheld_gpus)

    @property
    def idle(self) -> list[PooledWorker]:
        return [worker for worker in self.workers if worker.idle_since]

    @property
    def unneeded(self) -> list[PooledWorker]:
        """The idle workers that may be ended, since no suspended process would end with them."""
        return [worker for worker in self.idle if not worker.suspended]

    def cpus_to_borrow(self, size: Resources) -> int:
        """The part of a new worker's CPUs that Ray cannot give, because workers that must stay hold them."""
        lent = sum(worker.held_cpus for worker in self.idle if worker.suspended)
        return max(0, min(size.cpus - self.unheld.cpus, size.cpus, lent))

    def reserve(self, size: Resources, device: int | None) -> None:
        self._taken.take(size, device)

    def release(self, size: Resources, device: int | None) -> None:
        self._taken.give_back(size, device)

    def in_the_way(self, size: Resources, device: int | None) -> PooledWorker | None:
        """Return an idle worker that must end before Ray has room for a new one, if there is any."""
        unheld, idle = self.unheld, self.unneeded
        gpus = size.gpus if device is None else device not in self.holders
        if gpus and unheld.gpus < gpus:
            # A shared GPU goes back to Ray with its last worker, so only if no trial has a part of it.
            freeing = (each for each in idle if each.kind.size.gpus and each.device not in self._taken.shared)
            if worker := next(freeing, None):
                return worker
        if unheld.cpus < size.cpus:
            return min(idle, key=lambda worker: bool(worker.kind.size.gpus), default=None)
        return None
