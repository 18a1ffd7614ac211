"""One round of the single figures: steps, resizes, starts, and what an idle service takes."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

import tuner
from contest.journal import Journal
from contest.plans import CORES, Config, Plan, tiny
from contest.running import Arena, submit, sweep_to_end
from serving import Service, wait_for

Figures = Iterator[tuple[str, float]]

_NEVER = 10**6
_MORE_SLOTS = 4


@dataclass(frozen=True)
class Effort:
    idle_seconds: float = 15
    cnn_steps: int = 16  # at each size, twice over
    resnet_steps: int = 4
    resnet_batch: int = 64
    tiny_trials: int = 2000


LEAST_EFFORT = Effort(1, 3, 3, 8, 4)


def steps_and_resizes(arena: Arena, effort: Effort) -> Figures:
    models = {
        "CNN": (Config(_NEVER, _NEVER), effort.cnn_steps),
        "ResNet-18": (
            Config(_NEVER, _NEVER, 1e-3, "resnet18", batch_size=effort.resnet_batch),
            effort.resnet_steps,
        ),
    }
    for name, (config, steps) in models.items():
        with arena.service() as service:
            journal = _resized(service.client, arena, config, steps)
        for workers in (1, 2):
            stalls = [seconds for size, seconds in journal.stalls(0) if size == workers]
            yield f"{name}: stall of a resize to {workers}, ms", 1000 * statistics.median(stalls)
        short = Plan([Config(**vars(config) | {"steps": 2 * steps})])
        for workers, peer, label in ((2, "ddp", "DDP"), (1, "alone", "plain PyTorch")):
            ours, theirs = (
                _step(each, workers) for each in (journal, arena.run(f"with_pytorch.{peer}", short))
            )
            yield f"{name}: a step on {workers}, ms", 1000 * ours
            yield f"{name}: a step of {label}, ms", 1000 * theirs
            yield f"{name}: step on {workers} over {label}", ours / theirs


def service_costs(arena: Arena, effort: Effort) -> Figures:
    with arena.service(CORES + _MORE_SLOTS) as service:
        larger = _mebibytes(service)
    with arena.service() as service:
        yield "Idle service on 2 slots: PSS, MiB", (memory := _mebibytes(service))
        yield "Idle service: PSS of a further slot, MiB", (larger - memory) / _MORE_SLOTS
        yield "Submit to the end of the CNN's first step, ms", 1000 * _first_step(service.client, arena)
        for trials in (effort.tiny_trials // 10 or 1, effort.tiny_trials):
            plan, journal = arena.place(tiny(trials))
            sweep_to_end(service.client, plan)
            yield (
                f"A tiny trial's time in its slot, of {trials:,}, ms",
                1000 * journal.since("ready") * CORES / trials,
            )
        yield "Idle service, after those: % of a core", 100 * _cores_used(service, effort.idle_seconds)
    for name, arguments in (
        ("import tuner", ["-c", "import tuner"]),
        ("tuner --help", ["-m", "tuner", "--help"]),
    ):
        began = time.monotonic()
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        yield f"`{name}` as a whole process, ms", 1000 * (time.monotonic() - began)


def _resized(client: tuner.Client, arena: Arena, config: Config, steps: int) -> Journal:
    plan, journal = arena.place(Plan([config]))
    sweep = submit(client, plan)
    (trial,) = wait_for(sweep.trials)

    def has_run_on(workers: int) -> bool:
        return [size for size, _ in journal.step_seconds(0)[-steps:]] == [workers] * steps

    for workers in (1, 2, 1, 2, 1):
        trial.resize(workers)
        wait_for(lambda: has_run_on(workers), every=0.5)  # noqa: B023
    sweep.cancel().wait(progress=False)
    return journal


def _step(journal: Journal, workers: int) -> float:
    return statistics.median(seconds for size, seconds in journal.step_seconds(0) if size == workers)


def _first_step(client: tuner.Client, arena: Arena) -> float:
    plan, journal = arena.place(Plan([Config(1)]))
    sweep_to_end(client, plan)
    return journal.since("ready", until="step")


def _mebibytes(service: Service) -> float:
    return sum(each.memory_full_info().pss for each in [service.process, *service.descendants()]) / 2**20


def _cores_used(service: Service, seconds: float) -> float:
    time.sleep(seconds / 5)  # the last sweep's processes are still ending
    everyone = [service.process, *service.descendants()]
    before = sum(sum(each.cpu_times()[:2]) for each in everyone)
    time.sleep(seconds)
    return (sum(sum(each.cpu_times()[:2]) for each in everyone) - before) / seconds
