"""Fractions of a GPU and models of GPU: in one allocation, and over a series of them."""

import itertools
import random
from collections import Counter
from dataclasses import replace

import pytest

from tuner.allocation.allocator import allocate, sizes_within
from tuner.allocation.model import Demand, Running, Waiting, places_of
from tuner.allocation.speed import Size, Speeds
from tuner.allocation.turns import TimeSlicer
from tuner.resources import Resources, exact_gpus

TICK = 5
_speeds = Speeds(4, min_workers=1)
for _workers in (1, 2, 4):
    _speeds.observe("trial", Size(_workers), 1 / _workers, now=0)
SCALES = {"curve": _speeds.curve("trial", now=0), "timed": True, "steps_left": 1e5}


def sweep(name, gpus, *running, least=1, most=None, cpus=1, **changes):
    return Demand(name, name, Resources(cpus, exact_gpus(gpus)), least, most or least, running, **changes)


def on(name, *devices, node="n", **changes):
    return Running(name, (node,) * max(1, len(devices)), devices=devices, **changes)


def plan(gpus, *sweeps, cpus=16):
    return allocate({"n": Resources(cpus, gpus)}, sweeps)


def started(allocation):
    return Counter(start.sweep for start in allocation.starts)


def changed(allocation):
    return {change.trial: len(change.nodes) for change in allocation.changes}


@pytest.mark.parametrize(
    ("fraction", "gpus", "workers"),
    [
        (0.25, 1, 4),
        (0.33, 1, 3),
        (0.333, 2, 6),
        (1 / 3, 1, 3),
        (0.34, 1, 2),
        (0.1, 1, 10),
        (1 / 7, 2, 14),
        (0.6, 2, 2),
    ],
)
def test_each_gpu_holds_as_many_fractions_as_fit_on_it(fraction, gpus, workers):
    allocation = plan(gpus, sweep("x", fraction, new=99))
    assert Counter(start.devices for start in allocation.starts) == {
        (n,): workers // gpus for n in range(gpus)
    }


def test_fractions_that_add_up_to_one_share_a_gpu_where_floats_would_not():
    sweeps = [sweep(str(part), part, new=1) for part in (0.34, 0.56, 0.1)]
    assert 0.34 + 0.56 + 0.1 > 1
    assert [start.devices for start in plan(1, *sweeps).starts] == [(0,)] * 3


def test_slots_that_fractions_cannot_use_go_to_other_sweeps():
    allocation = plan(2, sweep("gpu", 0.6, new=9, weight=100), sweep("cpu", 0, new=9), cpus=4)
    assert started(allocation) == {"gpu": 2, "cpu": 2}


def test_sweeps_share_gpus_by_their_fractions_and_weights():
    assert started(plan(2, sweep("a", 0.25, new=99), sweep("b", 1, new=99))) == {"a": 4, "b": 1}
    assert started(plan(1, sweep("a", 0.25, new=99), sweep("b", 0.5, new=99))) == {"a": 2, "b": 1}
    assert started(plan(1, sweep("a", 0.25, new=99, weight=3), sweep("b", 0.25, new=99))) == {"a": 3, "b": 1}


def test_a_new_worker_goes_on_the_fullest_gpu_that_has_room():
    (start,) = plan(3, sweep("x", 0.25, on("a", 0), on("b", 5), on("c", 5), new=1)).starts
    assert start.devices == (5,)


def test_a_trial_grows_by_fractions_and_its_workers_keep_their_gpus():
    (change,) = plan(2, sweep("x", 0.5, on("a", 7, **SCALES), most=4)).changes
    assert change.devices == (7, 7, 0, 0)


def test_trials_that_fit_as_they_run_are_left_alone():
    small = sweep(
        "small", 0.3, *(on(name, device) for name, device in zip("abcd", (0, 0, 1, 1), strict=True))
    )
    allocation = plan(2, small, sweep("large", 0.4, on("e", 0), on("f", 1)))
    assert (allocation.changes, allocation.wanting) == ([], frozenset())


def test_the_emptiest_shared_gpu_is_cleared_for_a_whole_worker_and_no_other_trial_is_touched():
    quarters = sweep("quarters", 0.25, on("a", 0), on("b", 1), on("c", 1))
    allocation = plan(2, quarters, sweep("cpu", 0, on("d")), sweep("whole", 1, new=1))
    assert (changed(allocation), started(allocation)) == ({"a": 0}, {"whole": 1})
    assert allocation.changes[0].reason == "a trial with larger workers needs the room on its node"


def test_a_trial_that_has_just_started_is_not_evicted_from_its_gpu():
    def evicted(**first):
        quarters = sweep("quarters", 0.25, on("a", 0, **first), on("b", 1, resizable=False, pausable=False))
        return changed(plan(2, quarters, sweep("whole", 1, new=1)))

    assert (evicted(unchanged_seconds=1), evicted(unchanged_seconds=60)) == ({}, {"a": 0})


def test_only_as_many_small_fractions_leave_as_a_large_one_needs():
    quarters = sweep("quarters", 0.25, *(on(name, d) for name, d in zip("abcd", (0, 0, 1, 1), strict=True)))
    allocation = plan(2, quarters, sweep("large", 0.75, new=1))
    assert (changed(allocation), [start.devices for start in allocation.starts]) == ({"b": 0}, [(0,)])


def test_a_gpu_that_cannot_be_cleared_gets_no_new_fractions_while_the_rest_of_its_node_stays_in_use():
    stuck = [
        on(name, device, resizable=False, pausable=False)
        for name, device in zip("abc", (0, 1, 1), strict=True)
    ]
    sweeps = sweep("quarters", 0.25, *stuck, new=9), sweep("whole", 1, new=1), sweep("cpu", 0, new=2)
    allocation = plan(2, *sweeps)
    assert (changed(allocation), started(allocation)) == ({}, {"quarters": 1, "cpu": 2})
    assert [start.devices for start in allocation.starts if start.sweep == "quarters"] == [(1,)]
    assert "whole" in allocation.wanting


MIXED = {"a1": Resources(4, 1), "b": Resources(8, 2), "a2": Resources(4, 1), "c": Resources(16, 1)}
MODELS = {"a1": "A100", "a2": "A100", "b": "T4", "c": "H100"}


def models_of(each):
    return [MODELS[node] for node in each.nodes]


def test_a_trial_starts_on_one_model_or_not_at_all():
    allocation = allocate(MIXED, [sweep("x", 1, least=2, new=9)], MODELS)
    assert sorted(map(models_of, allocation.starts)) == [["A100"] * 2, ["T4"] * 2]
    assert allocate(MIXED, [sweep("x", 1, least=3, new=9)], MODELS).starts == []
    (pinned,) = allocate(MIXED, [sweep("x", 1, most=4, waiting=[Waiting("t", 4)])], MODELS).starts
    assert models_of(pinned) == ["T4"] * 2


@pytest.mark.parametrize("pinned", [None, 4])
def test_a_trial_grows_only_on_its_model(pinned):
    trial = on("t", node="a1", pinned=pinned, **SCALES)
    (change,) = allocate(MIXED, [sweep("x", 1, trial, most=4)], MODELS).changes
    assert change.nodes == ("a1", "a2")


def test_a_trial_without_gpus_spans_models():
    (start,) = allocate(MIXED, [sweep("x", 0, least=20, new=1)], MODELS).starts
    assert len(set(models_of(start))) == 2


def test_a_trial_resumes_on_its_model_and_holds_up_no_others_while_that_is_busy():
    waiting = [Waiting("paused", gpu_model="H100")]
    starts = allocate(MIXED, [sweep("x", 1, waiting=waiting, new=9)], MODELS).starts
    assert (len(starts), [start.nodes for start in starts if start.trial]) == (5, [("c",)])
    other = sweep("other", 1, on("stuck", node="c", resizable=False, pausable=False))
    allocation = allocate(MIXED, [other, sweep("x", 1, waiting=waiting, new=9)], MODELS)
    assert ([start.trial for start in allocation.starts], "x" in allocation.wanting) == ([None] * 4, True)


def test_a_sweep_that_must_give_up_a_gpu_gives_up_the_model_that_is_awaited():
    other = sweep(
        "other", 1, *(on(f"{node}{n}", node=node) for n, node in enumerate(["c", "a1", "a2", "b", "b"]))
    )
    allocation = allocate(
        MIXED, [other, sweep("x", 1, waiting=[Waiting("paused", gpu_model="H100")])], MODELS
    )
    assert (changed(allocation), [start.nodes for start in allocation.starts]) == ({"c0": 0}, [("c",)])


def check_fits(nodes, models, sweeps):
    cpus, whole, shared = Counter(), Counter(), Counter()
    for each in sweeps:
        for trial in each.running:
            assert each.min_workers <= len(trial.nodes) <= each.max_workers
            assert len(trial.devices) == (len(trial.nodes) if 0 < each.each.gpus < 1 else 0)
            assert not each.each.gpus or len({models.get(node) for node in trial.nodes}) == 1
            for place in trial.places:
                cpus[place.node] += each.each.cpus
                if place.device is None:
                    whole[place.node] += each.each.gpus
                else:
                    shared[place] += each.each.gpus
    assert max(shared.values(), default=0) <= 1
    for name, node in nodes.items():
        assert cpus[name] <= node.cpus
        assert whole[name] + sum(place.node == name for place in shared) <= node.gpus


def simulate(nodes, arrivals, seconds, lifetime=lambda name: 10**9, stuck=(), models=None):
    """Checks every allocation. Returns the workers of each sweep at each tick, and the number of pauses."""
    turns, wanting, sweeps, held, pauses, models = TimeSlicer(), frozenset(), [], [], 0, models or {}
    names, left, began_on, total = map(str, itertools.count()), {}, {}, sum(nodes.values(), Resources(0))
    for now in range(0, seconds, TICK):
        sweeps = turns.advance(TICK, total, sweeps + arrivals.get(now, []), wanting)
        allocation = allocate(nodes, sweeps, models)
        budgets = allocation.budgets.values()
        assert {t: n for budget in budgets for t, n in sizes_within(budget).items()} == allocation.sizes
        wanting, changes = allocation.wanting, {change.trial: change for change in allocation.changes}
        for index, each in enumerate(sweeps):
            trials, starts = [], [start for start in allocation.starts if start.sweep == each.id]
            for trial in each.running:
                after = changes.get(trial.id, trial)
                assert trial.pausable or after is trial
                assert all(map(tuple.__eq__, trial.places, places_of(after.nodes, after.devices)))
                trials.append(replace(trial, nodes=after.nodes, devices=after.devices))
            for start in starts:
                name, model = (
                    start.trial or next(names),
                    models.get(start.nodes[0]) if each.each.gpus else None,
                )
                assert began_on.setdefault(name, model) == model
                trials.append(
                    Running(name, start.nodes, *[each.id not in stuck] * 2, devices=start.devices, **SCALES)
                )
            paused = [Waiting(trial.id, gpu_model=began_on[trial.id]) for trial in trials if not trial.nodes]
            waiting = [w for w in each.waiting if w.id not in [start.trial for start in starts]] + paused
            pauses += len(paused)
            new = each.new - sum(start.trial is None for start in starts)
            sweeps[index] = replace(each, running=[t for t in trials if t.nodes], waiting=waiting, new=new)
        check_fits(nodes, models, sweeps)
        held.append(Counter({each.id: sum(len(t.nodes) for t in each.running) for each in sweeps}))
        for index, each in enumerate(sweeps):
            for trial in each.running:
                left[trial.id] = left.get(trial.id, lifetime(each.id)) - TICK
            sweeps[index] = replace(each, running=[trial for trial in each.running if left[trial.id] > 0])
    return held, pauses


@pytest.mark.parametrize(("gpus", "fraction"), [(1, 0.25), (2, 0.25), (3, 0.5), (2, 0.6)])
def test_whole_gpus_and_fractions_get_equal_shares_over_time_without_flapping(gpus, fraction):
    arrivals = {0: [sweep("parts", fraction, new=10**6)], 60: [sweep("whole", 1, new=10**6)]}
    held, pauses = simulate({"n": Resources(16, gpus)}, arrivals, 6000)
    total, per_gpu = sum(held, Counter()), int(1 / fraction)
    assert total["whole"] / (total["whole"] + total["parts"] / per_gpu) == pytest.approx(0.5, abs=0.05)
    assert total["whole"] + total["parts"] / per_gpu >= 0.95 * gpus * len(held)
    assert pauses <= (per_gpu + 1) * 6000 / 50


@pytest.mark.parametrize("seed", range(40))
def test_any_series_of_allocations_fits_the_gpus_keeps_models_apart_and_starves_no_sweep(seed):
    rng = random.Random(seed)
    nodes = {str(n): Resources(rng.choice([3, 8]), rng.randint(1, 3)) for n in range(rng.choice([1, 1, 3]))}
    models = {name: rng.choice(["A100", "T4"]) for name in nodes}
    sweeps = []
    for name in "abcd"[: rng.randint(2, 4)]:
        each = sweep(name, rng.choice([0, 0.25, 0.3, 0.5, 0.6, 0.75, 1, 1, 2]), cpus=rng.choice([1, 1, 2]))
        if room := max(node.room_for(each.each) for node in nodes.values()):
            least = min(room, rng.choice([1, 1, 2]))
            sweeps.append(replace(each, min_workers=least, max_workers=rng.choice([least, 4]), new=10**6))
    stuck = [each.id for each in sweeps if rng.random() < 0.4]
    arrivals = {50 * index: [each] for index, each in enumerate(sweeps)}

    def lifetime(name):
        return rng.choice([10, 35, 60 if name in stuck else 9999])

    held, _ = simulate(nodes, arrivals, 2000, lifetime, stuck, models)
    for start in range(0, len(held), 200):
        assert set(+sum(held[start : start + 200], Counter())) == {each.id for each in sweeps}
