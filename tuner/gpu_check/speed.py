"""Measures what the promise costs: a step's time and memory, a resize's stall, and sharing a device."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import Any

from tuner.errors import TrainingError
from tuner.gpu_check.machine import SHARDS, Machine, Runner
from tuner.runtime.protocol import Outcome
from tuner.training.verify.local_cluster import Change, LocalRun

SHARING_TRIALS = 4

_WINDOWS = 5  # timed, after one that warms up
_GPU_BYTES_FOR_LARGE_IMAGES = 30 * 2**30
_SIZES = (2, 3, 2, 1)
_STEPS_AT_EACH_SIZE = 6


@dataclass(frozen=True)
class StepCost:
    seconds: float
    peak_bytes: float


@dataclass(frozen=True)
class StepCosts:
    side: int
    precision: str
    plain: StepCost
    by_shards: dict[int, StepCost]


@dataclass(frozen=True)
class Stall:
    """`slower_step` is how much longer the first step at the new size took than the later ones."""

    before: int
    workers: int
    transport: str
    between_steps: float
    slower_step: float


def resnet(machine: Machine) -> dict[str, Any]:
    size = (
        {"width": 64, "batch_size": 512, "side": 32}
        if machine.gpus
        else {"width": 2, "batch_size": 8, "side": 16}
    )
    return size | {"model": "resnet", "precision": "fp32"}


def step_costs(runner: Runner) -> Iterator[StepCosts]:
    """Plain PyTorch runs with its default settings, so the ratios include the cost of deterministic mode."""
    machine = runner.machine
    base = resnet(machine)
    windows = {base["side"]: 10 if machine.gpus else 1}
    windows |= {224: 3} if machine.gpu_bytes >= _GPU_BYTES_FOR_LARGE_IMAGES else {}
    for side, window in windows.items():
        for precision in ("fp32", "bf16"):
            params = base | {"side": side, "precision": precision, "window": window}
            params["steps"] = window * (_WINDOWS + 1)
            plain = _step_cost(_run(runner, "plain", params, {}, deterministic=False), window)
            ours = {
                n: _step_cost(_run(runner, "elastic", params, {}, shards=n), window) for n in (1, 2, SHARDS)
            }
            yield StepCosts(side, precision, plain, ours)


def stalls(runner: Runner) -> Iterator[Stall]:
    changes = {(i + 1) * _STEPS_AT_EACH_SIZE: Change(size) for i, size in enumerate(_SIZES)}
    params = resnet(runner.machine) | {"window": 1, "steps": max(changes) + _STEPS_AT_EACH_SIZE}
    run = _run(runner, "elastic", params, changes)
    seconds = [report.metrics["clock"] - report.metrics["began"] for report in run.reports]
    for resize in run.resizes:
        first, *later = seconds[resize.step : resize.step + _STEPS_AT_EACH_SIZE]
        slower = max(0.0, first - median(later))
        yield Stall(resize.before, resize.workers, resize.transport, resize.stall_seconds, slower)


def steps_per_second(runner: Runner, trials: int) -> float:
    """Return the total rate of this many small CNNs, which train on one device at the same time."""
    on_gpu = bool(runner.machine.gpus)
    size = (
        {"width": 32, "batch_size": 128, "side": 32} if on_gpu else {"width": 2, "batch_size": 8, "side": 8}
    )
    window = 50 if on_gpu else 2
    params = size | {"model": "cnn", "precision": "fp32", "window": window, "steps": window * (_WINDOWS + 1)}
    params |= {"meet_in": str(runner.new_folder()), "trials": trials}
    with ThreadPoolExecutor(trials) as threads:
        runs = list(
            threads.map(lambda number: _run(runner, "elastic", params, {}, number=number), range(trials))
        )
    clocks = [report.metrics["clock"] for run in runs for report in run.reports]
    return trials * window * _WINDOWS / (max(clocks) - min(clocks))


def _run(
    runner: Runner, name: str, params: dict[str, Any], changes: Mapping[int, Change], **job: Any
) -> LocalRun:
    run = runner.run(f"timed_trials:{name}", params, changes, **job)
    if run.ended.outcome is not Outcome.COMPLETED:
        raise TrainingError(f"a timed trial failed:\n{run.ended.error}")
    return run


def _step_cost(run: LocalRun, window: int) -> StepCost:
    clocks = [report.metrics["clock"] for report in run.reports]
    seconds = median(end - start for start, end in pairwise(clocks)) / window
    return StepCost(seconds, run.reports[-1].metrics["peak_bytes"])
