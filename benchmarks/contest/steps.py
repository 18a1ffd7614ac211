"""One round of the figures of a single trial: its steps beside plain PyTorch's, and its resizes."""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import psutil

import tuner
from contest.journal import Journal
from contest.plans import Config, Plan
from contest.running import Arena, peer, submit
from serving import Service, wait_for

_NEVER = 10**6
_CNN = Config(_NEVER, _NEVER)
_RESNET = Config(_NEVER, _NEVER, lr=1e-3, model="resnet18", batch_size=64)
_PEERS = {1: ("with_pytorch.alone", "plain PyTorch"), 2: ("with_pytorch.ddp", "DDP")}
_TURN_SECONDS = 1.0


def measure(arena: Arena, abridged: bool) -> Iterator[tuple[str, float]]:
    # A stall is the excess of one step, which long steps would hide in their scatter.
    small_batches = replace(_RESNET, batch_size=8)
    resized = [("CNN", _CNN, 10), ("ResNet-18", small_batches, 4)]
    compared = [("CNN", _CNN, 1, 40), ("CNN", _CNN, 2, 60), ("ResNet-18", _RESNET, 2, 5)]
    if abridged:
        resized, compared = (
            [("ResNet-18", small_batches, 1)],
            [("CNN", _CNN, workers, 2) for workers in _PEERS],
        )
    with arena.service() as service:
        for name, config, steps in resized:
            stalls = _stalls(service, arena, config, steps)
            for workers, verb in ((2, "grow"), (1, "shrink")):
                yield (
                    f"{name}: stall to {verb}, ms",
                    1000 * statistics.median(s for size, s in stalls if size == workers),
                )
        for name, config, workers, steps in compared:
            ours, theirs = _beside_pytorch(service, arena, config, workers, steps)
            yield f"{name}: a step of {_PEERS[workers][1]}, ms", 1000 * theirs
            yield f"{name}: our step over {_PEERS[workers][1]}'s", ours / theirs


@contextmanager
def _endless(service: Service, arena: Arena, config: Config) -> Iterator[tuple[tuner.SweepTrial, Journal]]:
    plan, journal = arena.place(Plan([config]))
    sweep = submit(service.client, plan)
    yield wait_for(sweep.trials)[0], journal
    sweep.cancel().wait(progress=False)


def run_on(trial: tuner.SweepTrial, journal: Journal, workers: int, steps: int) -> None:
    trial.resize(workers)
    wait_for(lambda: [size for size, _ in journal.step_seconds(0)[-steps:]] == [workers] * steps, every=0.5)


def _stalls(service: Service, arena: Arena, config: Config, steps: int) -> list[tuple[int, float]]:
    with _endless(service, arena, config) as (trial, journal):
        for workers in (1, 2, 1, 2, 1, 2, 1):
            run_on(trial, journal, workers, steps)
    return journal.stalls(0)


def _beside_pytorch(
    service: Service, arena: Arena, config: Config, workers: int, steps: int
) -> tuple[float, float]:
    plan, theirs = arena.place(Plan([config]))
    with peer(_PEERS[workers][0], plan) as process, _endless(service, arena, config) as (trial, ours):
        run_on(trial, ours, workers, 1)
        wait_for(lambda: process.poll() is not None or theirs.read("step"))
        return in_turns(service, ours, process, theirs, steps)


def in_turns(
    service: Service, ours: Journal, process: psutil.Process, theirs: Journal, steps: int
) -> tuple[float, float]:
    """Median steps. Each side is stopped while the other runs, so both meet the machine in the same state."""
    # The step that is under way began while both sides ran.
    unfair = {journal: len(journal.step_seconds(0)) + 1 for journal in (ours, theirs)}

    def enough_after_a_turn_each() -> bool:
        with _stopped(process, theirs):
            time.sleep(_TURN_SECONDS)
        with _stopped(service.process, ours):
            time.sleep(_TURN_SECONDS)
        return all(len(journal.step_seconds(0)) >= first + steps for journal, first in unfair.items())

    wait_for(enough_after_a_turn_each, 600, every=0)
    our, their = (statistics.median(s for _, s in j.step_seconds(0)[first:]) for j, first in unfair.items())
    return our, their


@contextmanager
def _stopped(root: psutil.Process, journal: Journal) -> Iterator[None]:
    family = [*root.children(recursive=True), root]
    for process in family:
        process.suspend()
    since = time.monotonic()
    try:
        yield
    finally:
        journal.note("continued", since=since)
        for process in family:
            process.resume()
