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

from tuner.forking.fork_client import ForkServer, ForkTemplate, TrialProcess
from tuner.metrics import Counted
from tuner.runtime import workdir
from tuner.runtime.launch import Job, Launch
from tuner.runtime.protocol import (
    AsksForTrials,
    Blocked,
    Command,
    Communicated,
    Ended,
    Event,
    Exited,
    Inexact,
    Kept,
    NotSplit,
    Outcome,
    Output,
    Ready,
    Reported,
    Saved,
    Stored,
    Summarized,
    Suspended,
    Tied,
    Traced,
    Waiting,
    Warned,
)
from tuner.runtime.worker_group import Cause, JoinFailed, Resized, WorkerGroup
from tuner.settings import for_users_code


@dataclass(frozen=True)
class Change:
    """With `restart`, the trial pauses and resumes, so that every process is replaced.

    The trial may decline a growth, and an optional restart, in place of which it would be suspended.
    """

    workers: int
    restart: bool = False
    is_optional: bool = False
    suspends: bool = False  # in place, and goes on at once with new followers


@dataclass
class LocalRun:
    ended: Ended = field(default_factory=lambda: Ended(Outcome.PAUSED))
    reports: list[Reported] = field(default_factory=list)
    counted: dict[str, Counted] = field(default_factory=dict)  # as in the latest report or summary
    resizes: list[Resized] = field(default_factory=list)
    traces: dict[int, Traced] = field(default_factory=dict)
    files: dict[str, int] = field(default_factory=dict)  # the checksum of each
    left: Kept = field(default_factory=Kept)
    warnings: list[str] = field(default_factory=list)
    inexact: str | None = None  # why the trial has said that it is not exact
    restarts: set[int] = field(default_factory=set)  # the steps at which it has been paused
    checkpoint: str | None = None  # the latest
    has_checkpoints: bool = False  # it has reached a loop in which it can be saved
    failed_joins: list[str] = field(default_factory=list)
    crashes: int = 0
    suspensions: int = 0
    output: str = ""
    bytes_sent: int = 0
    communication_seconds: float = 0.0


class LocalCluster:
    def __init__(self, servers: Sequence[ForkServer]) -> None:
        """The first server runs the leader."""
        self._servers = servers

    def run(
        self,
        launch: Launch,
        changes: Mapping[int, Change],
        workers: int = 1,
        crashes: int = 0,
        least: int | None = None,
    ) -> LocalRun:
        """Each change is made once its number of steps is complete. The job needs a checkpoint folder.

        The trial resumes from its latest checkpoint after it has lost a worker, up to `crashes` times.
        It needs all the workers that it starts with, unless `least` says otherwise.
        """
        run = LocalRun(checkpoint=launch.job.checkpoint)
        launch = replace(launch, has_run=launch.has_run or bool(run.checkpoint))
        while True:
            waits_at = tuple(step for step in changes if step not in run.restarts)
            job = replace(launch.job, waits_at=waits_at, checkpoint=run.checkpoint)
            launch = replace(launch, resumes=bool(run.checkpoint or job.is_resumable))
            with closing(_LocalProcesses(launch, self._servers)) as processes:
                workers = _run_until_paused(processes, job, workers, changes, run, least)
            run.left, launch = workdir.keep(launch, run.files), replace(launch, has_run=True)
            if run.ended.outcome is Outcome.LOST and run.crashes < crashes:
                run.crashes += 1
            elif run.ended.outcome is not Outcome.PAUSED or run.ended.generation:
                run.files |= run.left.checksums
                return run


@contextmanager
def local_cluster_of(workers: int, threads: int = 1) -> Iterator[LocalCluster]:
    with fork_servers([for_users_code(os.environ)] * workers, threads) as servers:
        yield LocalCluster(servers)


@contextmanager
def fork_servers(environments: Sequence[Mapping[str, str]], threads: int = 1) -> Iterator[list[ForkServer]]:
    """Start a server for each environment. Those with equal environments import torch only once."""
    with ExitStack() as stack:
        servers = []
        with tempfile.TemporaryDirectory(prefix="tuner-") as folder:
            for index, environment in enumerate(environments):
                address = Path(folder, str(first := environments.index(environment)))
                if index == first:
                    stack.callback(ForkTemplate(address, threads, environment).close)
                servers.append(stack.enter_context(closing(ForkServer(threads, environment, address))))
        yield servers


def _run_until_paused(
    processes: "_LocalProcesses",
    job: Job,
    workers: int,
    changes: Mapping[int, Change],
    run: LocalRun,
    least: int | None,
) -> int:
    """Run until the trial pauses or ends. Returns the number of workers to resume with."""
    ids = itertools.count()
    group = WorkerGroup(job, list(itertools.islice(ids, workers)), processes, least)
    while not group.ending:
        try:
            record = group.handle(*processes.events.get(timeout=1))
        except queue.Empty:
            group.check_timeouts()
            continue
        match record:
            case Reported(index) if index == len(run.reports):
                run.reports.append(record)
                run.counted = record.counted
            case Summarized(_, counted):
                run.counted = counted
            case AsksForTrials():
                group.show([])
            case Resized():
                run.resizes.append(record)
            case JoinFailed(error):
                run.failed_joins.append(error)
            case Ready():
                run.has_checkpoints = True
            case Saved(checkpoint):
                run.checkpoint = checkpoint
            case Stored(name, _, checksum):
                run.files[name] = checksum
            case Warned(text) | NotSplit(text) | Tied(warning=text) if text not in run.warnings:
                run.warnings.append(text)
            case Inexact(reason):
                run.inexact = run.inexact or reason
            case Traced(step):
                run.traces[step] = record
            case Communicated(sent, seconds):
                run.bytes_sent += sent
                run.communication_seconds += seconds
            case Output(text):
                run.output += text
            case Blocked(str(reason)):  # nobody watches a local run, so it does not wait
                group.end(Ended(Outcome.FAILED, error=reason))
            case Waiting(step) if changes[step].restart:
                workers = changes[step].workers
                run.restarts.add(step)
                group.halt(is_optional=changes[step].is_optional)
            case Waiting(step) if changes[step].suspends:
                workers = changes[step].workers
                group.suspend(is_optional=False)
            case Suspended():
                run.suspensions += 1
                group.drop_followers()
                group.resume([*itertools.islice(ids, workers - 1)])
            case Waiting(step):
                workers = changes[step].workers
                group.resize([*group.wanted, *itertools.islice(ids, workers)][:workers], Cause())
    run.ended, run.checkpoint = group.ending, group.ending.checkpoint or run.checkpoint
    return workers


class _LocalProcesses:
    """A worker group's processes, on fork servers of this machine."""

    def __init__(self, launch: Launch, servers: Sequence[ForkServer]) -> None:
        self.events: queue.SimpleQueue[tuple[int, Event]] = queue.SimpleQueue()
        self._launch = launch
        self._idle = list(reversed(servers))
        self._running: dict[int, tuple[ForkServer, TrialProcess]] = {}

    def start(self, process: int, job: Job) -> None:
        server = self._idle.pop()
        forked = server.fork(replace(self._launch, job=job))
        self._running[process] = server, forked
        threading.Thread(target=self._read_events, args=[process, forked], daemon=True).start()

    def send(self, process: int, command: Command) -> None:
        self._running[process][1].send(command)

    def stop(self, process: int) -> None:
        if process in self._running:
            server, forked = self._running.pop(process)
            forked.stop()
            workdir.remove_followers_folder(self._launch, process)
            self._idle.append(server)

    def close(self) -> None:
        for process in list(self._running):
            self.stop(process)

    def _read_events(self, process: int, forked: TrialProcess) -> None:
        while True:
            for event in forked.receive(timeout=60):
                self.events.put((process, event))
                if isinstance(event, Exited):
                    return
