"""The pool's record of one node: what trials have reserved, and what the workers hold in Ray."""

from dataclasses import dataclass, field

from tuner.allocation.room import Room
from tuner.engine.messages import Actor
from tuner.resources import Resources

NOTHING = Resources(0)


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
        sizes = [worker.kind.size for worker in self.workers]
        return Resources(sum(s.cpus for s in sizes), sum(int(s.gpus) for s in sizes) + len(self.holders))

    @property
    def unheld(self) -> Resources:
        return self.capacity - self.held - Resources(0, self.withheld_gpus)

    @property
    def idle(self) -> list[PooledWorker]:
        return [worker for worker in self.workers if worker.idle_since]

    def reserve(self, size: Resources, device: int | None) -> None:
        self._taken.take(size, device)

    def release(self, size: Resources, device: int | None) -> None:
        self._taken.give_back(size, device)

    def in_the_way(self, size: Resources, device: int | None) -> PooledWorker | None:
        """Return an idle worker that must end before Ray has room for a new one, if there is any."""
        unheld, idle = self.unheld, self.idle
        gpus = size.gpus if device is None else device not in self.holders
        if gpus and unheld.gpus < gpus:
            # A shared GPU goes back to Ray with its last worker, so only if no trial has a part of it.
            freeing = (each for each in idle if each.kind.size.gpus and each.device not in self._taken.shared)
            if worker := next(freeing, None):
                return worker
        if unheld.cpus < size.cpus:
            return min(idle, key=lambda worker: bool(worker.kind.size.gpus), default=None)
        return None
