"""ASHA sweeps on 64 to 1,024 simulated slots, under the real allocator: `python benchmarks/simulator.py`.

The service's own rule prunes. The allocator is told only noisy timings, as running trials would send them.
The same trials then run with one worker each, which is what other tuners do.
"""

import argparse
import json
import math
import random
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tuner.allocation.allocator import allocate
from tuner.allocation.model import Demand, Nodes, Running, Waiting, size_on
from tuner.allocation.speed import Size, Speeds
from tuner.resources import Resources
from tuner.spec import loading
from tuner.stopping.rungs import Result, Rungs

CURVES = json.loads(Path(__file__).with_name("curves.json").read_text())
EPOCHS, ETA = 27, 3
SLOTS_PER_NODE = 8
TICKS_PER_EPOCH = 12
TIMING_NOISE = 0.03


@dataclass(frozen=True)
class Workload:
    step_seconds: dict[str, float]  # by the number of workers, on one node
    set_up_seconds: float
    stall_seconds: float
    steps_per_epoch: int

    @property
    def most(self) -> int:
        """No size is simulated that the curve does not have."""
        return max(map(int, self.step_seconds))

    def seconds(self, size: Size) -> float:
        """No curve has a timing across nodes, so there further workers are taken to gain nothing."""
        seconds = self.step_seconds[str(max(w for w in map(int, self.step_seconds) if w <= size.workers))]
        return max(seconds, self.step_seconds["1"]) if size.spread else seconds


@dataclass
class Trial:
    quality: float
    rng: random.Random
    nodes: Nodes = ()  # that it holds
    working: Nodes = ()  # without those that are still in set-up
    ready_at: float = 0.0
    timed_at: float = math.inf
    resized_at: float = -math.inf
    stall: float = 0.0
    steps: float = 0.0


@dataclass
class Outcome:
    seconds: float = 0.0
    steps: list[float] = field(default_factory=list)  # of each trial
    resizes: int = 0


class Simulation:
    def __init__(self, workload: Workload, slots: int, trials: int, seed: int, most: int) -> None:
        self._workload = workload
        self._nodes = {str(n): Resources(SLOTS_PER_NODE) for n in range(slots // SLOTS_PER_NODE)}
        self._demand = Demand("sweep", "sweep", Resources(1), 1, most)
        self._speeds = Speeds(max(4, workload.most), 1)
        keys = {"metric": {"name": "m", "goal": "maximize"}, "method": "grid", "entrypoint": "a:b"}
        spec = loading.load_dict(
            keys | {"early_terminate": {"type": "hyperband", "min_iter": 1, "eta": ETA}}
        ).spec
        self._rungs, self._rung_epochs = Rungs(spec), spec.rungs
        rngs = [random.Random(f"{seed}/{number}") for number in range(trials)]
        self._waiting = [Trial(rng.gauss(0, 1), rng) for rng in reversed(rngs)]
        self._running: dict[str, Trial] = {}
        self._paused: dict[str, Trial] = {}
        self._noise = random.Random(seed)
        self._outcome = Outcome()

    def run(self) -> Outcome:
        tick = self._workload.steps_per_epoch * self._workload.seconds(Size(1)) / TICKS_PER_EPOCH
        while self._waiting or self._running or self._paused:
            self._allocate()
            for name, trial in list(self._running.items()):
                if self._ends(name, trial, tick):
                    self._outcome.steps.append(self._running.pop(name).steps)
                    self._speeds.forget(name)
            self._outcome.seconds += tick
        return self._outcome

    def _allocate(self) -> None:
        now = self._outcome.seconds
        running = [self._describe(name, trial) for name, trial in self._running.items()]
        demand = replace(
            self._demand, running=running, new=len(self._waiting), typical=self._speeds.typical(now)
        )
        allocation = allocate(self._nodes, [replace(demand, waiting=list(map(Waiting, self._paused)))])
        for change in allocation.changes:
            trial = self._running[change.trial]
            if not change.nodes:
                trial.working, self._paused[change.trial] = (), self._running.pop(change.trial)
            grows = len(change.nodes) > len(trial.working)
            trial.nodes, trial.ready_at = change.nodes, now + grows * self._workload.set_up_seconds
        for start in allocation.starts:
            name = start.trial or str(len(self._waiting))
            trial = self._running[name] = self._paused.pop(name) if start.trial else self._waiting.pop()
            trial.resized_at = now
            trial.nodes, trial.ready_at = start.nodes, now + self._workload.set_up_seconds

    def _describe(self, name: str, trial: Trial) -> Running:
        now, workload = self._outcome.seconds, self._workload
        return Running(
            name,
            trial.nodes,
            resizable=bool(trial.working),
            pausable=bool(trial.working),
            curve=self._speeds.curve(name, now),
            timed=self._speeds.has_timed(name, size_on(trial.nodes)),
            steps_left=EPOCHS * workload.steps_per_epoch - trial.steps,
            set_up_seconds=workload.set_up_seconds,
            stall_seconds=workload.stall_seconds,
            unchanged_seconds=now - trial.resized_at,
        )

    def _ends(self, name: str, trial: Trial, tick: float) -> bool:
        now, workload = self._outcome.seconds, self._workload
        if trial.working != trial.nodes and trial.ready_at <= now + (0 if trial.working else tick):
            if trial.working:
                trial.stall, trial.resized_at = workload.stall_seconds, now
                self._outcome.resizes += 1
            else:
                trial.stall = max(0, trial.ready_at - now)
            trial.working = trial.nodes
            trial.timed_at = now + trial.stall + max(0.4, 6 * workload.seconds(size_on(trial.nodes)))
        if not trial.working:
            return False
        size, stalled = size_on(trial.working), min(trial.stall, tick)
        if trial.timed_at <= now + tick:
            noisy = workload.seconds(size) * self._noise.lognormvariate(0, TIMING_NOISE)
            self._speeds.observe(name, size, noisy, now)
            trial.timed_at = now + max(3.2, 4 * noisy)
        epoch = int(trial.steps // workload.steps_per_epoch)
        trial.stall -= stalled
        trial.steps += (tick - stalled) / workload.seconds(size)
        for ended in range(epoch + 1, int(trial.steps // workload.steps_per_epoch) + 1):
            value = trial.quality + trial.rng.gauss(0, 0.5 / math.sqrt(ended))
            if ended == EPOCHS or (ended in self._rung_epochs and self._prunes(int(name), ended, value)):
                trial.steps = ended * workload.steps_per_epoch
                return True
        return False

    def _prunes(self, number: int, rung: int, value: float) -> bool | None:
        self._rungs.arrive(Result("", number, rung, value), is_repeated=False)
        self._rungs.review([number], 0)
        return self._rungs.verdict(number, rung)


def lower_bound(workload: Workload, slots: int, outcome: Outcome) -> float:
    """No schedule of these trials could end before all their work is done, or before the longest alone."""
    times = {int(workers): seconds for workers, seconds in workload.step_seconds.items()}
    cheapest = min(workers * seconds for workers, seconds in times.items())
    work = sum(steps * cheapest + workload.set_up_seconds for steps in outcome.steps)
    return max(work / slots, max(outcome.steps) * min(times.values()) + workload.set_up_seconds)


def compare(workload: Workload, slots: int, trials: int, seed: int) -> tuple[float, float, float]:
    """How much sooner than with one worker each; the time over the lower bound; resizes for each trial."""
    elastic = Simulation(workload, slots, trials, seed, workload.most).run()
    fixed = Simulation(workload, slots, trials, seed, 1).run()
    return (
        fixed.seconds / elastic.seconds,
        elastic.seconds / lower_bound(workload, slots, elastic),
        elastic.resizes / trials,
    )


def allocation_seconds(slots: int, running: int, new: int) -> float:
    """One allocation for four sweeps, with each trial's curve worked out from the timings."""
    rng, nodes = random.Random(0), {str(n): Resources(16) for n in range(slots // 16)}
    speeds = [Speeds(8, 1) for _ in range(4)]
    for number in range(running):
        seconds = rng.uniform(0.05, 0.5)
        for workers in (1, 2, 4)[: 3 if number % 10 == 0 else 1]:
            speeds[number % 4].observe(
                str(number), Size(workers), seconds / workers + 0.01 * (workers > 1), 0
            )

    def trials(sweep: int) -> Iterator[Running]:
        for n in range(sweep, running, 4):
            curve = speeds[sweep].curve(str(n), 0)
            yield Running(str(n), (str(n % len(nodes)),), curve=curve, timed=True, steps_left=1000 + 37 * n)

    began = time.perf_counter()
    allocate(nodes, [Demand(str(s), "", Resources(1), 1, 8, list(trials(s)), new=new // 4) for s in range(4)])
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--slots", type=int, nargs="*", default=[64, 256, 1024])
    parser.add_argument("--trials-per-slot", type=int, default=4)
    options = parser.parse_args()
    for slots, running, new in [(1024, 0, 1000), (1024, 1000, 5000), (1024, 1000, 0), (2048, 1000, 0)]:
        seconds = statistics.median(allocation_seconds(slots, running, new) for _ in range(21))
        print(
            f"one allocation, {slots} slots, {running} trials running, {new} waiting: {seconds * 1000:.1f} ms"
        )
    curves: dict[str, Any]
    for kind, curves in CURVES.items():
        for name, curve in curves.items():
            for slots in options.slots:
                trials = slots * options.trials_per_slot
                runs = [compare(Workload(**curve), slots, trials, seed) for seed in range(options.seeds)]
                sooner, bound, resizes = (statistics.median(column) for column in zip(*runs, strict=True))
                spread = f"{min(runs)[0]:.2f} to {max(runs)[0]:.2f}"
                print(
                    f"{kind} {name}, {slots} slots: {sooner:.2f}x sooner ({spread}), "
                    f"{bound:.2f}x the lower bound, {resizes:.2f} resizes a trial"
                )


if __name__ == "__main__":
    main()
