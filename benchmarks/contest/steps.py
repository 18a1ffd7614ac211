"""One round of the figures of a single trial: its steps beside plain PyTorch's, and its resizes."""

import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import tuner
from contest.journal import Journal
from contest.plans import Config, Plan
from contest.running import Arena, peer, submit
from contest.turns import Contender, in_turns
from serving import Service, wait_for

_NEVER = 10**6
_CNN = Config(_NEVER, _NEVER)
_RESNET = Config(_NEVER, _NEVER, lr=1e-3, model="resnet18", batch_size=64)
_PEERS = {1: ("with_pytorch.alone", "plain PyTorch"), 2: ("with_pytorch.ddp", "DDP")}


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


def _run_on(trial: tuner.SweepTrial, journal: Journal, workers: int, steps: int) -> None:
    trial.resize(workers)
    wait_for(lambda: [size for size, _ in journal.step_seconds(0)[-steps:]] == [workers] * steps, every=0.5)


def _stalls(service: Service, arena: Arena, config: Config, steps: int) -> list[tuple[int, float]]:
    with _endless(service, arena, config) as (trial, journal):
        for workers in (1, 2, 1, 2, 1, 2, 1):
            _run_on(trial, journal, workers, steps)
    return journal.stalls(0)


def _beside_pytorch(
    service: Service, arena: Arena, config: Config, workers: int, steps: int
) -> tuple[float, float]:
    plan, theirs = arena.place(Plan([config]))
    with peer(_PEERS[workers][0], plan) as process, _endless(service, arena, config) as (trial, ours):
        _run_on(trial, ours, workers, 1)
        wait_for(lambda: process.poll() is not None or theirs.read("step"))
        our, their = in_turns(Contender(service.process, ours), Contender(process, theirs), steps)
    return statistics.median(our), statistics.median(their)
