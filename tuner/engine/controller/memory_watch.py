"""Follows each node's memory, stops trials when it runs out, and recognises those that were killed for it."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from ray.exceptions import RayError

from tuner import sizes
from tuner.allocation.memory import SMALL, Account, Holder, NodeMemory, Status
from tuner.engine.controller.lease import Lease
from tuner.engine.controller.memory_holders import eligible_nodes, holders, processes
from tuner.engine.controller.sweep_state import SweepState
from tuner.engine.workers.memory_meter import Reading
from tuner.engine.workers.pool import Pool, Reservation, Spawn
from tuner.runtime.protocol import Ended, Event, Exited, Outcome

KILLED_BY_RAY = "Ray's memory monitor killed a worker"

# A node is read again before trials that allocate at this rate could fill it.
_BYTES_PER_SECOND = 2 * sizes.GIB
_MIN_INTERVAL, _MAX_INTERVAL, _IDLE_INTERVAL = 0.09, 1.0, 10.0
_ANSWER_SECONDS = 3.0
_NOTICED_SECONDS = 20.0  # a trial may take this long to fail once the kernel has killed one of its processes
_RECENT_SECONDS = 3.0  # another trial that held memory this recently may have caused the shortage


@dataclass
class _Watched:
    """What is known of one node. Times are by `time.monotonic`."""

    read_at: float = -math.inf
    interval: float = 0.0
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)
    runners: dict[int, int] = field(default_factory=dict)  # pids, by process id
    latest: Reading | None = None
    recent: list[tuple[float, list[Holder]]] = field(default_factory=list)
    unexplained_kills: list[float] = field(default_factory=list)  # when each was seen
    freed_by: float = 0.0

    async def ask_for_runner(self, process: Reservation) -> None:
        with suppress(RayError, TimeoutError):
            if pid := await asyncio.wait_for(process.worker.actor.runner.remote(process.id), _ANSWER_SECONDS):
                self.runners[process.id] = pid

    def note(self, reading: Reading, held: list[Holder]) -> None:
        now, before, self.latest = time.monotonic(), self.latest or reading, reading
        self.unexplained_kills += [now] * (reading.oom_kills - before.oom_kills)
        self.recent = [*(each for each in self.recent if now - each[0] < _RECENT_SECONDS), (now, held)]
        # While the kernel frees the pages of a process that has ended, they look like another program's.
        for process, size in before.used.items():
            if size > SMALL and reading.used.get(process, size) < size / 10:
                self.freed_by = max(self.freed_by, now + size / _BYTES_PER_SECOND)
        spare = reading.node.room - sum(reading.used.values())
        self.interval = min(max(_MIN_INTERVAL, spare / _BYTES_PER_SECOND), _MAX_INTERVAL)
        if held and all(each.status in (Status.DORMANT, Status.PREEMPTED) for each in held):
            self.interval = _MAX_INTERVAL

    def take_kill(self) -> bool:
        """Each kill by the kernel explains one failure."""
        fresh = [at for at in self.unexplained_kills if time.monotonic() - at < _NOTICED_SECONDS]
        self.unexplained_kills = fresh[1:]
        return bool(fresh)


class MemoryWatch:
    """`sweeps` is a live view."""

    def __init__(
        self, pool: Pool, sweeps: Iterable[SweepState], spawn: Spawn, wake: Callable[[], None]
    ) -> None:
        self._pool, self._sweeps, self._spawn, self._wake = pool, sweeps, spawn, wake
        self._nodes: dict[str, _Watched] = defaultdict(_Watched)

    def check(self) -> None:
        """Call this in each tick."""
        in_use = any(sweep.all_leases for sweep in self._sweeps)
        for name in self._nodes.keys() - (names := self._pool.nodes.keys()):
            del self._nodes[name]
        for name in names:
            node = self._nodes[name]
            interval = node.interval if in_use or not node.latest else _IDLE_INTERVAL
            if time.monotonic() - node.read_at >= interval and not node.reading.locked():
                node.read_at = time.monotonic()
                self._spawn(self._read_and_act(name))

    async def with_real_cause(self, lease: Lease, worker: Reservation, events: list[Event]) -> list[Event]:
        """If the events tell of a failure that a kill for memory has caused, say so in its place."""
        end = next((each for each in events if isinstance(each, Ended | Exited)), None)
        is_failure = isinstance(end, Exited) or (end and end.outcome is Outcome.FAILED)
        if not is_failure or lease.ending or worker.id in lease.stopping:
            return events
        await self._read(worker.node)
        node = self._nodes[worker.node]
        was_killed = end == Exited(None, KILLED_BY_RAY) or node.take_kill()
        if lease.ending or not was_killed:
            return events
        sweep = next(each for each in self._sweeps if lease in each.all_leases)
        # Memory was full, and the largest process is the one that is killed.
        sharing = max([1, *(len(held) for _, held in node.recent)])
        share = memory.room / sharing if (memory := self._pool.memory.get(worker.node)) else 0
        cause, is_excused = self._blame(sweep, lease, worker.node, "killed", max(share, lease.peak_memory))
        return [Exited(None, cause, is_excused) if each is end else each for each in events]

    async def _read_and_act(self, name: str) -> None:
        if not await self._read(name) or time.monotonic() < self._nodes[name].freed_by:
            return
        leases = {lease.leader.id: (sweep, lease) for sweep, lease, _ in self._processes_on(name)}
        for holder in list(Account(self._pool.memory, self._holders_on(name)).to_stop(name)):
            sweep, lease = leases[holder.trial]
            if holder.status is Status.RUNNING:
                cause, is_excused = self._blame(sweep, lease, name, "stopped", lease.peak_memory)
                lease.end(Ended(Outcome.LOST, error=cause, excused=is_excused))
            else:
                lease.drop("other trials need the memory that it held while it waited")
            self._wake()

    async def _read(self, name: str) -> bool:
        """Returns whether a worker of the node has answered."""
        node = self._nodes[name]
        async with node.reading:
            present = {each.id: each for _, _, each in self._processes_on(name)}
            node.runners = {process: pid for process, pid in node.runners.items() if process in present}
            unknown = (present[process] for process in present.keys() - node.runners.keys())
            await asyncio.gather(*(node.ask_for_runner(each) for each in unknown if each.worker.has_started))
            if reading := await self._pool.read_memory(name, node.runners):
                self._note(name, reading)
        return reading is not None

    def _note(self, name: str, reading: Reading) -> None:
        peaks: dict[SweepState, dict[str, float]] = defaultdict(dict)
        for sweep, lease, each in self._processes_on(name):
            if each.id in reading.used:
                lease.note_memory(each.id, reading.used[each.id])
                peaks[sweep][lease.trial_id or ""] = lease.peak_memory
        for sweep, of_trials in peaks.items():
            sweep.peaks.note(of_trials)
        self._nodes[name].note(reading, self._holders_on(name))

    def _blame(self, sweep: SweepState, lease: Lease, node: str, verb: str, size: float) -> tuple[str, bool]:
        """Give the trial more room next time. Returns its error, and whether there is more to give."""
        trial, least, memory = lease.leader.id, sweep.spec.workers.min, self._pool.memory
        beside = (held for _, held in self._nodes[node].recent if any(each.trial == trial for each in held))
        others = [each for held in (*beside, self._holders_on(node)) for each in held if each.trial != trial]
        has_grown = len(lease.reservations) > least
        had_all_room = node in memory and sweep.peaks.need(lease.trial_id) * least >= memory[node].room
        beside_small = bool(others) and all(each.expected <= SMALL for each in others)
        sweep.peaks.note_kill(lease.trial_id or "", size, needs_whole_node=had_all_room and beside_small)
        self._pool.end_idle_templates(node)
        what = f"a worker was {verb} for lack of memory"
        what += f" after it reached {sizes.display(lease.peak_memory)}" if lease.peak_memory else ""
        if others:
            return f"{what} beside other trials, so fewer will run at once", True
        if has_grown:
            return f"{what}, so the trial will have fewer workers", True
        if node not in Account(memory, ()).largest(eligible_nodes(self._pool, sweep, lease.gpu_model), least):
            return f"{what}, so the trial will get more room", True
        lease.ran_out_of_memory_alone = True
        return f"{what} with no other trial on its machine{_figures(memory.get(node))}", False

    def _holders_on(self, node: str) -> list[Holder]:
        return [each for each in holders(self._sweeps) if each.node == node]

    def _processes_on(self, node: str) -> Iterator[tuple[SweepState, Lease, Reservation]]:
        for sweep in self._sweeps:
            for lease in sweep.all_leases:
                yield from ((sweep, lease, each) for each in processes(lease) if each.node == node)


def _figures(memory: NodeMemory | None) -> str:
    if memory is None:
        return ""
    others = f"the service and other programs take {sizes.display(memory.others)}"
    setting = f", and TUNER_MEMORY gives trials {sizes.display(memory.setting)}" if memory.setting else ""
    return f". That has {sizes.display(memory.machine)}, of which {others}{setting}"
