"""The worker actors of all sweeps. A worker keeps its slots between trials, so that it stays warm."""

import asyncio
import itertools
import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tuner.allocation.memory import NodeMemory
from tuner.allocation.model import Place, Places
from tuner.artifacts.backends import Backend
from tuner.engine.messages import Actor, EngineConfig
from tuner.engine.workers import health
from tuner.engine.workers.gpu_holder import GpuHolder
from tuner.engine.workers.memory_meter import Reading
from tuner.engine.workers.node import NOTHING, Hardware, Node, PooledWorker, WorkerKind
from tuner.engine.workers.worker import CONCURRENCY, Worker
from tuner.resources import Resources

log = logging.getLogger(__name__)

Spawn = Callable[[Coroutine[Any, Any, None]], "asyncio.Task[None]"]

_WorkerActor = ray.remote(Worker)
_GpuHolderActor = ray.remote(GpuHolder)

_CLOSE_SECONDS = 2
_READ_SECONDS = 3
_INSTALL_SECONDS = 4 * 3600  # for a sweep's `requirements`. Ray's own limit is 10 minutes
_DEAD_NODE_LISTED_SECONDS = 5  # after a call to it has failed
_GPU_WAIT_SECONDS, _GPU_WITHHELD_SECONDS = 120.0, 600.0
_NO_GPU = "Ray had no whole GPU free for a worker: other programs may hold a part of each"


@dataclass(frozen=True)
class Reservation:
    """A worker set aside for one process of a trial. `id` is that process's id, and only ever rises."""

    id: int
    worker: PooledWorker
    size: Resources
    node: str
    device: int | None = None  # the shared GPU, for a worker with a fraction of one

    @property
    def place(self) -> Place:
        return Place(self.node, self.device)


class Pool:
    def __init__(self, config: EngineConfig, backend: Backend, spawn: Spawn) -> None:
        self._nodes = {name: Node(name, each, Hardware(each)) for name, each in config.nodes.items()}
        self._config, self._backend, self._spawn = config, backend, spawn
        self._is_embedded = not config.settings.ray_address
        self._unplaced: list[PooledWorker] = []  # that wait in Ray for a node with room
        self._ids = itertools.count(1)

    @property
    def nodes(self) -> dict[str, Resources]:
        return {name: node.usable for name, node in self._nodes.items()}

    @property
    def capacity(self) -> Resources:
        return sum(self.nodes.values(), NOTHING)

    @property
    def held(self) -> dict[str, Resources]:
        return {name: node.held for name, node in self._nodes.items()}

    @property
    def gpu_models(self) -> dict[str, str]:
        return {name: node.hardware.gpu_model for name, node in self._nodes.items()}

    @property
    def memory(self) -> dict[str, NodeMemory]:
        return {name: node.memory for name, node in self._nodes.items() if node.memory}

    async def read_memory(self, name: str, runners: Mapping[int, int]) -> Reading | None:
        """None if no worker of the node answers."""
        node = self._nodes.get(name)
        if node and (worker := next((each for each in node.workers if each.has_started), None)):
            with suppress(RayError, TimeoutError):
                call = worker.actor.read_memory.remote(runners, self._config.settings.memory)
                reading: Reading = await asyncio.wait_for(call, _READ_SECONDS)
                node.memory = reading.node
                return reading
        return None

    def end_idle_templates(self, name: str) -> None:
        for worker in self._nodes[name].idle if name in self._nodes else ():
            worker.actor.end_template.remote()

    def set_nodes(
        self, nodes: Mapping[str, Resources], hardware: Mapping[str, Hardware] | None = None
    ) -> None:
        """`nodes` is what other programs leave of the `hardware`."""
        for name in {**self._nodes, **nodes}:
            node = self._nodes.setdefault(name, Node(name, NOTHING))
            node.capacity = nodes.get(name, NOTHING)
            node.hardware = (hardware or {}).get(name) or Hardware(node.capacity, node.hardware.gpu_model)
            if name not in nodes and not node.reserved.cpus and not node.workers:
                del self._nodes[name]

    def room_by_model(self, size: Resources) -> Counter[str]:
        """How many such workers the nodes with each model of GPU could hold, if nothing else ran there."""
        rooms: Counter[str] = Counter()
        for node in self._nodes.values():
            rooms[node.hardware.gpu_model] += node.hardware.total.room_for(size)
        return +rooms

    def has_room(self, places: Sequence[Place], size: Resources) -> bool:
        rooms = {name: self._nodes[name].room for name, _ in set(places) if name in self._nodes}
        for name, device in places:
            if name not in rooms or not rooms[name].fits(size, device):
                return False
            rooms[name].take(size, device)
        return True

    def free_places(self, size: Resources, near: str) -> Places:
        """A place for each further worker that fits, on the node `near` first, and on its model of GPU."""
        places, models = [], self.gpu_models
        for name in sorted(self._nodes, key=lambda name: name != near):
            room = self._nodes[name].room
            for _ in range(room.count(size) if not size.gpus or models[name] == models[near] else 0):
                places.append(Place(name, room.best_device(size)))
                room.take(size, places[-1].device)
        return tuple(places)

    def fill(self) -> list[Actor]:
        """Put a one-CPU worker in every slot that has none, with a GPU while there are any."""
        new = []
        for node in self._nodes.values():
            while (unheld := node.unheld).cpus > 0:
                new.append(self._create(WorkerKind(Resources(1, min(unheld.gpus, 1))), node))
                new[-1].idle_since = time.monotonic()
        return [worker.actor for worker in new]

    def request(self, lacking: Mapping[WorkerKind, int]) -> None:
        """Keep this many workers waiting for a node. Ray's autoscaler adds nodes for actors that wait."""
        placed = [worker for node in self._nodes.values() for worker in node.workers]
        wanted = Counter({kind: count for kind, count in lacking.items() if not kind.size.gpu_units})
        wanted -= Counter(worker.kind for worker in placed if worker.idle_since)
        for kind, count in lacking.items():
            if kind.size.gpu_units:  # whole GPUs are asked for, since the autoscaler would add up fractions
                count -= sum(node.room.count(kind.size) for node in self._nodes.values())
                wanted[WorkerKind(Resources(kind.size.cpus, 1))] += kind.size.gpus_for(max(0, count))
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
            for worker in node.unneeded:
                # A resumed trial may be using this worker's slot, in a process of another worker.
                is_lent = node.held.cpus - worker.held_cpus < node.reserved.cpus
                if time.monotonic() - (worker.idle_since or 0) > idle_seconds and not is_lent:
                    self._remove(node, worker)

    def reserve(
        self, places: Sequence[Place], kind: WorkerKind, sweep: str | None = None
    ) -> list[Reservation]:
        assert self.has_room(places, kind.size)
        assert all((device is not None) == bool(kind.size.gpu_units) for _, device in places)
        for name, device in places:
            self._nodes[name].reserve(kind.size, device)
        reservations = []
        for name, device in places:
            worker = self._worker(self._nodes[name], kind, device, sweep)
            worker.running.add(process := next(self._ids))
            reservations.append(Reservation(process, worker, kind.size, name, device))
        return reservations

    def release(self, reservations: Iterable[Reservation]) -> None:
        """Their processes must have stopped."""
        for reservation in reservations:
            self._nodes[reservation.node].release(reservation.size, reservation.device)
            (worker := reservation.worker).running.discard(reservation.id)
            worker.idle_since = None if worker.running else time.monotonic()

    def suspend(self, reservations: Sequence[Reservation]) -> None:
        """Free their slots. Their workers stay until `resume` or `forget`, and can run other trials."""
        self.release(reservations)
        for reservation in reservations:
            reservation.worker.suspended.add(reservation.id)

    def resume(self, reservation: Reservation) -> None:
        """Give a suspended process any free slot of its node. Its worker may be running another trial."""
        self.forget(reservation)
        self._nodes[reservation.node].reserve(reservation.size, reservation.device)
        reservation.worker.running.add(reservation.id)
        reservation.worker.idle_since = None

    def forget(self, reservation: Reservation) -> None:
        """Its process is no longer suspended, if it ever was."""
        reservation.worker.suspended.discard(reservation.id)

    def end_sweep(self, sweep: str, working_directories: Collection[Path]) -> None:
        """Free what the workers keep for a sweep. Any worker of a node can remove that node's cache."""
        for node in self._nodes.values():
            for worker in node.unneeded:
                if worker.sweep == sweep and not worker.held_cpus:
                    self._remove(node, worker)  # it is one more than the node has slots for
            started = [worker for worker in node.workers if worker.has_started]
            for worker in [worker for worker in started if worker.sweep == sweep] or started[:1]:
                worker.sweep = None if worker.sweep == sweep else worker.sweep
                for directory in working_directories:
                    worker.actor.end_sweep.remote(directory)

    async def stop_process(self, reservation: Reservation) -> None:
        """Return once the process is gone. A worker that cannot stop it, or has yet to start, is killed."""
        worker, node = reservation.worker, self._nodes[reservation.node]
        limit = None if worker.has_started else health.SILENT_SECONDS  # else its heartbeat is watched
        try:
            await asyncio.wait_for(worker.actor.stop.remote(reservation.id), limit)
        except (RayError, TimeoutError):
            self._lose(node, worker)

    def _worker(self, node: Node, kind: WorkerKind, device: int | None, sweep: str | None) -> PooledWorker:
        """An idle worker of this kind. Failing that, a new one, which replaces idle ones of other kinds."""
        # One that has borrowed its CPUs is of use only while its lender holds them.
        usable = (
            each for each in node.idle if not each.borrowed_cpus or node.held.cpus >= node.reserved.cpus
        )
        if idle := [each for each in usable if (each.kind, each.device) == (kind, device)]:
            # Prefer one that has this sweep's imports, and then one that has no other sweep's.
            worker = min(idle, key=lambda each: (each.sweep != sweep, each.sweep is not None))
        else:
            while other := node.in_the_way(kind.size, device):
                self._remove(node, other)
            worker = self._create(kind, node, device)
        worker.idle_since, worker.sweep = None, sweep
        return worker

    def _create(self, kind: WorkerKind, node: Node | None, device: int | None = None) -> PooledWorker:
        can_fork = kind.size.cpus == 1 and not kind.requirements
        packages = {"pip": list(kind.requirements), "config": {"setup_timeout_seconds": _INSTALL_SECONDS}}
        holder = self._holder(node, device) if node and device is not None else None
        borrowed = node.cpus_to_borrow(kind.size) if node else 0
        actor = _WorkerActor.options(
            num_cpus=kind.size.cpus - borrowed,
            num_gpus=int(kind.size.gpus),
            max_concurrency=CONCURRENCY,
            scheduling_strategy=_on(node) if node else "DEFAULT",
            runtime_env=packages if kind.requirements else {},
        ).remote(
            kind.size,
            self._config.environment,
            self._config.scratch if can_fork and self._is_embedded else None,
            self._backend,
            bool(kind.requirements),
            holder,
        )
        worker = PooledWorker(actor, kind, device, borrowed_cpus=borrowed)
        if node:
            node.workers.append(worker)
        self._spawn(self._watch(worker, node))
        return worker

    def _holder(self, node: Node, device: int) -> Actor:
        if device not in node.holders:
            options = {"num_cpus": 0, "num_gpus": 1, "scheduling_strategy": _on(node)}
            node.holders[device] = _GpuHolderActor.options(**options).remote()
            self._spawn(self._watch_holder(node, device, node.holders[device]))
        return node.holders[device]

    async def _watch_holder(self, node: Node, device: int, holder: Actor) -> None:
        """Without its holder, Ray could give the GPU to another actor, so the workers on it must end."""
        why = "the actor that held a worker's GPU died"
        try:
            await asyncio.wait_for(holder.gpu_id.remote(), self._wait_for_gpus(WorkerKind(Resources(1, 1))))
            await holder.hold.remote()
        except RayError:
            pass
        except TimeoutError:
            why = _NO_GPU
        if node.holders.get(device) is holder:
            log.warning("A shared GPU is lost: %s", why)
            if why == _NO_GPU:
                self._withhold(node, 1)
            for worker in [worker for worker in node.workers if worker.device == device]:
                worker.lost_because = why
                self._lose(node, worker)

    def _wait_for_gpus(self, kind: WorkerKind) -> float | None:
        """How long Ray may take to start an actor of this kind on its node.

        What other programs leave of several GPUs may add up to a whole one, which Ray can then never give.
        """
        if self._is_embedded or kind.size.gpus < 1:
            return None
        return _GPU_WAIT_SECONDS + (_INSTALL_SECONDS if kind.requirements else 0)

    def _withhold(self, node: Node, gpus: int) -> None:
        async def try_again_later() -> None:
            await asyncio.sleep(_GPU_WITHHELD_SECONDS)
            node.withheld_gpus -= gpus

        node.withheld_gpus += gpus
        self._spawn(try_again_later())

    async def _watch(self, worker: PooledWorker, node: Node | None) -> None:
        try:
            limit = self._wait_for_gpus(worker.kind) if node else None
            name = await asyncio.wait_for(worker.actor.node_id.remote(), limit)
            worker.has_started = True
            worker.actor.await_warm.remote()
            if node := node or self._place(worker, name):
                failure = await health.await_failure(worker.actor)
                worker.lost_because = worker.lost_because or failure
        except RayError as error:
            worker.has_started &= not isinstance(error, RayTaskError)  # its fork server could not start
        except TimeoutError:
            if node and worker in node.workers:
                worker.lost_because = _NO_GPU
                self._withhold(node, int(worker.kind.size.gpus))
        if worker in self._unplaced:
            self._unplaced.remove(worker)
        elif node and worker in node.workers:
            why = worker.lost_because or ("it died" if worker.has_started else "it could not start")
            log.warning("A worker is lost: %s", why)
            self._lose(node, worker)

    def _place(self, worker: PooledWorker, name: str) -> Node | None:
        """Add a worker from `request` to the node where Ray has put it, unless another needs the room."""
        if worker not in self._unplaced:
            return None
        self._unplaced.remove(worker)
        node = self._nodes.setdefault(name, Node(name, NOTHING))
        if not all(each.has_started for each in node.workers):
            self._spawn(_close(worker.actor))
            return None
        node.workers.append(worker)
        worker.idle_since = time.monotonic()
        return node

    def _lose(self, node: Node, worker: PooledWorker) -> None:
        async def check_node() -> None:
            try:
                await _ping.options(scheduling_strategy=_on(node)).remote()
            except RayError:
                await asyncio.sleep(_DEAD_NODE_LISTED_SECONDS)
            node.checks -= 1

        if worker not in node.workers:
            return
        self._remove(node, worker)
        if len(self._config.nodes) > 1 or not self._is_embedded:
            # Ray takes half a minute to declare a node dead. No trial may be sent there meanwhile.
            node.checks += 1
            self._spawn(check_node())
        if self._is_embedded and worker.has_started:  # one that could not start waits until a trial needs it
            self.fill()

    def _remove(self, node: Node, worker: PooledWorker) -> None:
        node.workers.remove(worker)
        if worker.device is not None and all(other.device != worker.device for other in node.workers):
            ray.kill(node.holders.pop(worker.device))
        self._spawn(_close(worker.actor))


async def await_warm(actor: Actor) -> None:
    """Raises if the actor cannot start. It may end meanwhile, as a worker does that a sweep replaces."""
    try:
        await actor.await_warm.remote()
    except RayActorError as error:
        if error.actor_init_failed:
            raise


def _on(node: Node) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node.name, soft=False)


@ray.remote(num_cpus=0, max_retries=0)
def _ping() -> None:
    pass


async def _close(actor: Actor) -> None:
    with suppress(RayError, TimeoutError):
        await asyncio.wait_for(actor.close.remote(), _CLOSE_SECONDS)
    ray.kill(actor)
