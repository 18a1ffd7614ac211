"""Over a series of allocations, each sweep gets its fair share and none starves."""

import itertools
import random
from collections import Counter
from dataclasses import replace

import pytest

from tuner.allocation.allocator import allocate
from tuner.allocation.model import Demand, Running, Waiting
from tuner.allocation.turns import TimeSlicer
from tuner.resources import Resources

TICK = 5


def sweep(name, min_workers=1, weight=1):
    return Demand(name, name, Resources(1), min_workers, min_workers, new=10**6, weight=weight)


def simulate(slots, arrivals, seconds, lifetime=lambda name: 10**9, stuck=(), set_up=0):
    """Returns the slots that each sweep held at each tick, and the number of pauses."""
    turns, wanting, sweeps, held, pauses = TimeSlicer(), frozenset(), [], [], 0
    names, left = map(str, itertools.count()), {}
    for now in range(0, seconds, TICK):
        sweeps = turns.advance(TICK, Resources(slots), sweeps + arrivals.get(now, []), wanting)
        allocation = allocate({"n": Resources(slots)}, sweeps)
        wanting, paused = allocation.wanting, {change.trial for change in allocation.changes}
        pauses += len(paused)
        held.append(Counter())
        for index, each in enumerate(sweeps):
            starts = [start for start in allocation.starts if start.sweep == each.id]
            trials = [trial for trial in each.running if trial.id not in paused] + [
                Running(
                    start.trial or next(names),
                    start.nodes,
                    *[each.id not in stuck] * 2,
                    set_up_seconds=set_up,
                )
                for start in starts
            ]
            for trial in trials:
                left[trial.id] = left.get(trial.id, lifetime(each.id)) - TICK
                held[-1][each.id] += len(trial.nodes)
            waiting = [w for w in each.waiting if w.id not in [start.trial for start in starts]]
            waiting += [Waiting(trial.id) for trial in each.running if trial.id in paused]
            sweeps[index] = replace(each, running=[t for t in trials if left[t.id] > 0], waiting=waiting)
        assert held[-1].total() <= slots
    return held, pauses


def test_shares_that_divide_evenly_are_given_at_once_and_never_change():
    held, pauses = simulate(8, {0: [sweep("a")], 600: [sweep("b", weight=3)]}, 6000)
    assert ({(each["a"], each["b"]) for each in held[600 // TICK :]}, pauses) == ({(2, 6)}, 6)


@pytest.mark.parametrize(
    ("slots", "min_workers", "weight"), [(1, 1, 1), (3, 1, 1), (2, 1, 9), (4, 4, 1), (4, 3, 2)]
)
def test_shares_that_do_not_divide_evenly_are_met_over_time_without_flapping(slots, min_workers, weight):
    held, pauses = simulate(slots, {0: [sweep("a")], 60: [sweep("b", min_workers, weight)]}, 12_000)
    total = sum(held, Counter())
    assert total["b"] / total.total() == pytest.approx(weight / (1 + weight), abs=0.03)
    assert total.total() == slots * len(held)
    assert pauses <= slots * 12_000 / 50


def test_a_new_sweep_that_needs_the_whole_pool_starts_at_once():
    held, _ = simulate(4, {0: [sweep("small")], 60: [sweep("large", 4)]}, 100)
    assert {each["large"] for each in held[60 // TICK :]} == {4}


def test_time_slices_grow_with_the_cost_of_resuming():
    _, pauses = simulate(1, {0: [sweep("a"), sweep("b")]}, 12_000, set_up=100)
    assert 0 < pauses * 100 <= 0.06 * 12_000


@pytest.mark.parametrize("seed", range(40))
def test_no_sweep_starves(seed):
    rng = random.Random(seed)
    slots = rng.randint(1, 8)
    sweeps = [sweep(name, rng.choice([1, rng.randint(1, slots)]), rng.choice([1, 1, 3])) for name in "abcde"]
    sweeps = sweeps[: rng.randint(2, 5)]
    stuck = [each.id for each in sweeps if rng.random() < 0.4]
    arrivals = {index * TICK * rng.randint(1, 2) + 50 * index: [each] for index, each in enumerate(sweeps)}
    held, _ = simulate(
        slots, arrivals, 4000, lambda name: rng.choice([10, 60 if name in stuck else 9999]), stuck
    )
    for start in range(0, len(held), 200):
        assert set(+sum(held[start : start + 200], Counter())) == {each.id for each in sweeps}
