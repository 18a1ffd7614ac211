"""Runs a trial on worker processes of this machine, with no service, resizing it at chosen steps."""

import itertools
import os
import queue
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from tuner.runtime.fork_client import ForkServer, ForkTemplate, TrialProcess
from tuner.runtime.protocol import (
    Command,
    Communicated,
    Ended,
    Event,
    Exited,
    Job,
    Launch,
    Outcome,
    Output,
    Reported,
    Traced,
    Waiting,
)
from tuner.runtime.worker_group import AWAIT_CAUSE_SECONDS, Cause, Resized, WorkerGroup


@dataclass(frozen=True)
class Change:
    """With `restart`, the trial pauses and resumes, so that every process is replaced."""

    workers: int
    restart: bool = False


@dataclass
class LocalRun:
    ended: Ended = field(default_factory=lambda: Ended(Outcome.PAUSED))
    reports: list[Reported] = field(default_factory=list)
    resizes: list[Resized] = field(default_factory=list)
    traces: dict[int, Traced] = field(default_factory=dict)
    output: str = ""
    bytes_sent: int = 0
    communication_seconds: float = 0.0


class LocalCluster:
    def __init__(self, servers: Sequence[ForkServer]) -> None:
        """The first is the leader's."""
        self._servers = servers

    def run(self, launch: Launch, changes: Mapping[int, Change], workers: int = 1) -> LocalRun:
        """Each change is made once its number of steps is complete. The job needs a checkpoint folder."""
        performance = LocalRun()
        job = replace(launch.job, waits_at=tuple(changes))
        while performance.ended.outcome is Outcome.PAUSED:
            stage = _Stage(launch, self._servers)
            try:
                workers = stage.play(job, workers, changes, performance)
            finally:
                stage.clear()
            job = replace(job, checkpoint=performance.ended.checkpoint)
        return performance


@contextmanager
def local_cluster_of(workers: int, threads: int = 1) -> Iterator[LocalCluster]:
    with ExitStack() as stack:
        with tempfile.TemporaryDirectory(prefix="tuner-") as folder:
            template = stack.enter_context(
                closing(ForkTemplate(Path(folder, "template"), threads, os.environ))
            )
            servers = [ForkServer(threads, os.environ, template.address) for _ in range(workers)]
        for server in servers:
            stack.callback(server.close)
        yield LocalCluster(servers)


class _Stage:
    """One unbroken run: the group's means of acting, on local fork servers."""

    def __init__(self, launch: Launch, servers: Sequence[ForkServer]) -> None:
        self._launch = launch
        self._idle = list(reversed(servers))
        self._seats: dict[int, tuple[ForkServer, TrialProcess]] = {}
        self._heard: queue.SimpleQueue[tuple[int, Event]] = queue.SimpleQueue()

    def play(self, job: Job, workers: int, changes: Mapping[int, Change], performance: LocalRun) -> int:
        """Returns the number of workers to go on with."""
        numbers = itertools.count()
        seats = list(itertools.islice(numbers, workers))
        group = WorkerGroup(job, seats, self)
        while not group.ending:
            try:
                entry = group.hear(
                    *self._heard.get(timeout=AWAIT_CAUSE_SECONDS if group.lost_contact else None)
                )
            except queue.Empty:
                group.ending = group.lost_contact
                break
            match entry:
                case Reported(index) if index == len(performance.reports):
                    performance.reports.append(entry)
                case Resized():
                    performance.resizes.append(entry)
                case Traced(step):
                    performance.traces[step] = entry
                case Communicated(sent, seconds):
                    performance.bytes_sent += sent
                    performance.communication_seconds += seconds
                case Output(text):
                    performance.output += text
                case Waiting(step) if changes[step].restart:
                    workers = changes[step].workers
                    group.halt()
                case Waiting(step):
                    workers = changes[step].workers
                    seats = [*seats, *itertools.islice(numbers, workers)][:workers]
                    group.resize(seats, Cause())
        assert group.ending is not None
        performance.ended = group.ending
        return workers

    def start(self, seat: int, job: Job) -> None:
        server = self._idle.pop()
        process = server.fork(replace(self._launch, job=job))
        self._seats[seat] = server, process
        threading.Thread(target=self._listen, args=[seat, process], daemon=True).start()

    def send(self, seat: int, command: Command) -> None:
        self._seats[seat][1].send(command)

    def release(self, seat: int) -> None:
        if seat in self._seats:
            server, process = self._seats.pop(seat)
            process.stop()
            self._idle.append(server)

    def clear(self) -> None:
        for seat in list(self._seats):
            self.release(seat)

    def _listen(self, seat: int, process: TrialProcess) -> None:
        while True:
            for event in process.receive(timeout=60):
                self._heard.put((seat, event))
                if isinstance(event, Exited):
                    return
