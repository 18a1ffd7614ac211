"""Runs a lease's processes through calls to its worker actors, and passes their events to the lease."""

import asyncio
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from ray.exceptions import OutOfMemoryError, RayError, RayTaskError, RuntimeEnvSetupError

from tuner.engine.controller import errors
from tuner.engine.controller.lease import Lease
from tuner.engine.controller.memory_watch import KILLED_BY_RAY, MemoryWatch
from tuner.engine.workers.pool import Pool, Reservation, Spawn
from tuner.engine.workers.worker import can_wait
from tuner.runtime.launch import Job, Launch
from tuner.runtime.protocol import Command, Ended, Event, Exited, Forked, Outcome, Resume, Suspended

_PIP_OUTPUT_KEPT = 4000
_CHECK_SUSPENDED_SECONDS = 3
_COLOURS = re.compile(r"\x1b\[\d+m")


class RemoteProcesses:
    """`wake` is called whenever the coordinator should look at the lease before its next regular tick.

    `leases` returns those of all sweeps.
    """

    def __init__(
        self,
        lease: Lease,
        launch: Launch,
        pool: Pool,
        spawn: Spawn,
        wake: Callable[[], None],
        leases: Callable[[], Iterable[Lease]],
        memory: MemoryWatch,
    ) -> None:
        self._lease, self._launch, self._leases = lease, launch, leases
        self._pool, self._spawn, self._wake, self._memory = pool, spawn, wake, memory
        self._readers: dict[int, asyncio.Task[None]] = {}  # of the processes that may be running
        self._leader: int | None = None
        self._unsent: dict[int, list[Command]] = {}  # Ray may reorder calls, so commands wait for the fork
        self._leader_runs = asyncio.Event()  # cleared while it is suspended, and so has nothing to say
        self._leader_runs.set()

    def start(self, process: int, job: Job) -> None:
        self._unsent[process], self._leader = [], process if job.leads else self._leader
        self._readers[process] = self._spawn(self._run(process, replace(self._launch, job=job)))

    def send(self, process: int, command: Command) -> None:
        if process in self._unsent:
            self._unsent[process].append(command)
        else:
            self._reservation(process).worker.actor.send.remote(process, command)
        if isinstance(command, Resume):
            self._leader_runs.set()

    def stop(self, process: int) -> None:
        if process == self._leader and process in self._readers and process not in self._unsent:
            self._lease.stopping.add(process)  # its reader goes on, for its last output and its files
            self._reservation(process).worker.actor.interrupt.remote(process)
            self._leader_runs.set()
        elif reader := self._readers.pop(process, None):
            reader.cancel()
            self._lease.stopping.add(process)
            self._spawn(self._stop(process))
        else:
            self._pool.release(self._lease.process_stopped(process))

    async def _stop(self, process: int) -> None:
        await self._pool.stop_process(self._reservation(process))
        self._pool.release(self._lease.process_stopped(process))
        self._wake()

    async def _run(self, process: int, launch: Launch) -> None:
        reservation = self._reservation(process)
        worker = reservation.worker
        while process in self._readers:
            try:
                events = await self._next_events(reservation, launch)
                events = await self._memory.with_real_cause(self._lease, reservation, events)
                if events and isinstance(events[-1], Exited):  # the worker has cleaned up, so needs no `stop`
                    del self._readers[process]
            except RayError as error:
                events = [_explain(error, worker.lost_because)]
                events = await self._memory.with_real_cause(self._lease, reservation, events)
                if process == self._leader:  # nothing more can be read from it
                    self._leader = None
                    if process in self._lease.stopping:
                        self.stop(process)
                        return
            is_stopping = process in self._lease.stopping
            if Forked() in events[:1]:
                for command in self._unsent.pop(process):
                    self.send(process, command)
            if Suspended() in events and not is_stopping:
                self._leader_runs.clear()
            if worker.lost_because and events[-1:] == [Exited(None)]:  # the pool has closed the worker
                events[-1] = Exited(None, worker.lost_because)
            for event in events:
                self._lease.handle(process, errors.with_gpu_sharing(event, reservation, self._leases))
            if is_stopping and process not in self._readers:
                self._pool.release(self._lease.process_stopped(process))
            if not all(map(can_wait, events)):
                self._wake()

    async def _next_events(self, reservation: Reservation, launch: Launch) -> list[Event]:
        process, worker = reservation.id, reservation.worker
        if process in self._unsent:
            return list(await worker.actor.start.remote(process, launch))
        while not self._leader_runs.is_set() and launch.job.leads:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._leader_runs.wait(), _CHECK_SUSPENDED_SECONDS)
            if not self._leader_runs.is_set() and not await worker.actor.is_alive.remote(process):
                self._leader_runs.set()
        async with worker.receivers:  # many suspended trials may end at once, and must not delay a heartbeat
            return list(await worker.actor.receive.remote(process))

    def _reservation(self, process: int) -> Reservation:
        return self._lease.reservations.get(process, self._lease.leader)


def _explain(error: RayError, lost_because: str | None) -> Event:
    if isinstance(error, RuntimeEnvSetupError):
        output = str(error).rpartition("lines of stdout:")[2][-_PIP_OUTPUT_KEPT:].strip("\n")
        return Ended(Outcome.FAILED, error=f"the sweep's `requirements` could not be installed:\n{output}")
    if isinstance(error, OutOfMemoryError) or "running low on memory" in str(error):
        return Exited(None, KILLED_BY_RAY)
    if isinstance(error, RayTaskError):
        return Exited(None, f"a worker raised an exception\n{_COLOURS.sub('', str(error)).rstrip()}")
    return Exited(None, lost_because)
