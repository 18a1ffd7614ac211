"""One allocation at a time, from recorded timings."""

import json
import random
from dataclasses import replace

import pytest

from support import ROOT
from tuner.allocation.allocator import allocate, sizes_within
from tuner.allocation.model import Demand, Running, Waiting, size_on
from tuner.allocation.speed import Size, Speeds
from tuner.resources import Resources

CPU, GPU = Resources(1), Resources(1, 1)
RECORDED = json.loads((ROOT / "benchmarks/curves.json").read_text())["measured"]
PERFECT = {1: 1.0, 2: 0.5, 4: 0.25}


def curve(timings, shards=4):
    speeds = Speeds(shards, min_workers=min(size for size in timings if isinstance(size, int)))
    for size, seconds in timings.items():
        speeds.observe("trial", size if isinstance(size, Size) else Size(size), seconds, now=0)
    return speeds.curve("trial", now=0)


def recorded(name, *sizes):
    return {size: RECORDED[name]["step_seconds"][str(size)] for size in sizes}


def running(name, workers=1, timings=PERFECT, **changes):
    nodes = ("n",) * workers if isinstance(workers, int) else tuple(workers)
    return replace(Running(name, nodes, curve=curve(timings), timed=True, steps_left=1e5), **changes)


def sweep(name="x", *trials, **changes):
    return replace(Demand(name, name, CPU, min_workers=1, max_workers=4, running=trials), **changes)


def plan(slots, *sweeps):
    return allocate(slots if isinstance(slots, dict) else {"n": Resources(slots)}, sweeps)


def changed(allocation):
    return {change.trial: len(change.nodes) for change in allocation.changes}


def started(allocation):
    return sorted((start.trial or start.sweep, len(start.nodes)) for start in allocation.starts)


def test_the_last_cnn_trial_grows_unasked_and_keeps_the_worker():
    assert changed(plan(2, sweep("x", running("cnn", 1, recorded("fashion-cnn", 1))))) == {"cnn": 2}
    assert changed(plan(2, sweep("x", running("cnn", 2, recorded("fashion-cnn", 1, 2))))) == {}


def test_a_tiny_mlp_gives_the_second_worker_back_and_is_not_offered_it_again():
    timings = recorded("tiny-mlp", 1, 2)
    (change,) = plan(2, sweep("x", running("mlp", 2, timings))).changes
    slower = timings[2] / timings[1] - 1
    assert (change.nodes, change.reason) == (("n",), f"the second worker made steps {slower:.0%} slower")
    assert changed(plan(4, sweep("x", running("mlp", 1, timings)))) == {}


def test_a_trial_is_timed_at_its_least_size_before_it_grows():
    untimed = Running("a", ("n",))
    assert changed(plan(4, sweep("x", untimed))) == {}
    unpinned = replace(untimed, nodes=("n",) * 3)
    assert changed(plan(4, sweep("x", unpinned))) == {}
    (change,) = plan(4, sweep("x", replace(unpinned, timed=True))).changes
    assert (change.nodes, change.reason) == (("n",), "to learn its speed on 1, for comparison")


def test_a_worker_that_would_hold_no_more_shards_is_not_added():
    assert changed(plan(3, sweep("x", running("a")))) == {"a": 2}


@pytest.mark.parametrize(
    ("changes", "grows"),
    [
        ({}, True),
        ({"set_up_seconds": 200}, False),
        ({"stall_seconds": 30}, False),
        ({"steps_left": 20, "curve": curve({1: 1.0})}, False),  # too short to risk a size that is untried
    ],
)
def test_a_move_must_repay_its_cost(changes, grows):
    assert bool(plan(2, sweep("x", running("a", **{"steps_left": 100} | changes))).changes) == grows


def test_a_small_gain_keeps_a_worker_but_does_not_win_one():
    slightly = {1: 1.0, 2: 0.94}
    for workers in (1, 2):
        assert changed(plan(2, sweep("x", running("a", workers, slightly)))) == {}


def test_waiting_trials_take_slots_back_from_running_ones():
    allocation = plan(4, sweep("x", running("a", 4), new=2))
    assert (changed(allocation), started(allocation)) == ({"a": 2}, [("x", 1)] * 2)
    assert allocation.changes[0].reason == "a waiting trial needs the slots"


def test_while_trials_wait_they_run_at_their_most_efficient_size():
    cached = curve({1: 1.0, 2: 0.4, 4: 0.3})
    assert started(plan(5, sweep(new=9, typical=cached))) == [("x", 1), ("x", 2), ("x", 2)]
    assert started(plan(8, sweep(new=9, min_workers=3, typical=curve({3: 1.0, 4: 0.55})))) == [("x", 4)] * 2
    assert started(plan(2, sweep(new=9, typical=curve(PERFECT)))) == [("x", 1)] * 2


def test_spare_slots_go_to_the_trial_that_would_end_last():
    trials = [running("short", steps_left=1000), running("long", steps_left=9000)]
    assert changed(plan(3, sweep("x", *trials))) == {"long": 2}
    assert changed(plan(5, sweep("x", *trials))) == {"long": 4}


def test_under_a_time_budget_spare_slots_go_to_the_best_trial():
    trials = [running("long", score=0.5), running("best", steps_left=1000, score=0.9), running("silent")]
    assert changed(plan(4, sweep("x", *trials, favours_best=True))) == {"best": 2}


@pytest.mark.parametrize(
    ("timings", "others", "sizes", "starts"),
    [
        ({1: 1.0, 2: 0.58, 4: 0.37}, 3, {"leader": 4}, 1),
        ({1: 1.0, 2: 0.58, 4: 0.37}, 5, {"leader": 2}, 0),  # the free slot is kept for it
        ({1: 1.0, 2: 0.7, 4: 0.6}, 3, {"leader": 2}, 3),
        ({1: 1.0, 2: 1.0}, 3, {}, 4),
    ],
)
def test_a_leading_trial_grows_before_new_ones_start_as_far_as_that_pays(timings, others, sizes, starts):
    trials = [running(str(number), timings=timings) for number in range(others)]
    allocation = plan(8, sweep("x", *trials, running("leader", timings=timings, leads=True), new=99))
    assert (changed(allocation), len(allocation.starts)) == (sizes, starts)
    assert sizes_within(allocation.budgets["x"])["leader"] == sizes.get("leader", 1)


@pytest.mark.parametrize(("slots", "size"), [(2, 2), (3, 2), (7, 2), (8, 4)])
def test_a_leading_trial_gets_two_workers_or_half_of_a_node(slots, size):
    leader = running("leader", timings={1: 1.0, 2: 0.58, 4: 0.37}, leads=True)
    allocation = plan(slots, sweep("x", leader, new=99))
    assert (changed(allocation), len(allocation.starts)) == ({"leader": size}, slots - size)


def test_a_worker_moves_between_trials_only_for_a_clear_gain_and_not_soon_after_a_move():
    def moves(steps_left, **holder):
        trials = running("holder", 2, steps_left=1000, **holder), running("other", steps_left=steps_left)
        return changed(plan(3, sweep("x", *trials)))

    assert moves(1200) == moves(5000, unchanged_seconds=1) == {}
    assert moves(5000) == {"holder": 1, "other": 2}


def test_a_pin_is_served_first_but_cannot_move_a_trial_without_a_loop():
    allocation = plan(
        4,
        sweep(
            "x", running("a", pinned=4), running("b", 2), running("c", resizable=False, pausable=False), new=1
        ),
    )
    assert (changed(allocation), started(allocation)) == ({"a": 3, "b": 0}, [])
    assert [change.reason for change in allocation.changes] == [
        "pinned to 4 on request, and waiting for more slots",
        "a pinned trial needs the slots",
    ]
    assert changed(plan(4, sweep("x", running("a", 3, pinned=2)))) == {"a": 2}


def test_started_trials_go_before_new_ones_and_concurrency_bounds_both():
    waiting = [Waiting("paused"), Waiting("pinned", 2)]
    assert started(plan(4, sweep(waiting=waiting, new=200))) == [("paused", 1), ("pinned", 2), ("x", 1)]
    allocation = plan(4, sweep("x", running("a"), waiting=waiting[:1], new=200, concurrency=2))
    assert (changed(allocation), started(allocation)) == ({"a": 2}, [("paused", 1)])


@pytest.mark.parametrize(("weight", "share"), [(1, 4), (3, 6), (1 / 3, 2)])
def test_a_second_sweep_gets_its_weighted_share_by_shrinking_and_then_pausing(weight, share):
    trials = [running(str(number), 2) for number in range(4)]
    allocation = plan(8, sweep("first", *trials), sweep("second", new=99, weight=weight))
    sizes = [changed(allocation).get(trial.id, 2) for trial in trials]
    assert sizes == {4: [1, 1, 1, 1], 6: [1, 1, 0, 0], 2: [2, 2, 1, 1]}[share]
    assert started(allocation) == [("second", 1)] * share
    assert {change.reason for change in allocation.changes} == {"the sweep 'second' is due a larger share"}


def test_trials_without_a_loop_are_never_preempted_and_hold_nobody_else_up():
    stuck = [running(name, resizable=False, pausable=False) for name in "abc"]
    allocation = plan(4, sweep("first", *stuck, new=9), sweep("second", new=9))
    assert (changed(allocation), started(allocation)) == ({}, [("second", 1)])


def test_small_trials_do_not_overtake_a_large_one_whose_turn_it_is():
    small = sweep("small", running("stuck", resizable=False, pausable=False), running("loop"), new=99, lead=9)
    allocation = plan(3, small, sweep("large", min_workers=3, new=1))
    assert (changed(allocation), started(allocation)) == ({"loop": 2}, [])  # which is given back in a moment
    assert started(plan(3, small, sweep("never fits", each=CPU * 2, min_workers=2, new=1))) == [("small", 1)]


def test_gpus_bound_growth_and_trials_that_wait_for_one_hold_up_no_others():
    node = {"n": Resources(4, 1)}
    assert started(plan(node, sweep("gpu", each=GPU, new=9), sweep("cpu", new=9))) == [("cpu", 1)] * 3 + [
        ("gpu", 1)
    ]
    assert changed(plan({"n": Resources(8, 2)}, sweep("x", running("a"), each=GPU))) == {"a": 2}


TWO_NODES = {"n": Resources(4), "m": Resources(4)}


def test_a_trial_is_put_on_one_node_and_grows_there():
    allocation = plan(
        TWO_NODES,
        sweep("x", running("a"), new=1, min_workers=1, max_workers=2),
        sweep("y", min_workers=3, new=1),
    )
    assert all(len(set(each.nodes)) == 1 for each in allocation.starts + allocation.changes)
    assert (changed(allocation), started(allocation)) == ({"a": 2}, [("x", 1), ("y", 3)])


def test_a_trial_spans_nodes_only_while_that_helps():
    nodes = {"n": Resources(1), "m": Resources(1)}
    assert plan(nodes, sweep("x", running("a"))).changes[0].nodes == ("n", "m")
    slow_network = {1: 1.0, 2: 0.5, Size(2, spread=True): 1.5}
    (change,) = plan(nodes, sweep("x", running("a", "nm", slow_network))).changes
    assert change.reason == "the second worker made steps 50% slower across nodes"
    # Nor when its own node is full by chance: the slot goes to a trial that can use it.
    nodes = {"n": Resources(2), "m": Resources(2)}
    trials = (
        running("a", "n", slow_network),
        running("b", "n", resizable=False, pausable=False),
        running("c", "m", steps_left=999),
    )
    assert changed(plan(nodes, sweep("x", *trials))) == {"c": 2}


def test_one_trial_leaves_a_full_node_for_an_empty_one_if_that_repays_the_restart():
    def moves(**changes):
        slow_network = {1: 1.0, 2: 0.5, Size(2, spread=True): 1.5}
        trials = [running(name, "n", slow_network, **changes) for name in "ab"]
        return changed(plan({"n": Resources(2), "m": Resources(4)}, sweep("x", *trials, max_workers=2)))

    assert moves() == {"a": 0, "b": 2}
    assert moves(steps_left=100, set_up_seconds=10) == moves(unchanged_seconds=1) == {}


def test_small_workers_move_aside_for_one_that_needs_a_whole_node():
    small = sweep(
        "small", *(running(name, node) for name, node in zip("abc", "nnm", strict=True)), max_workers=1
    )
    allocation = plan(TWO_NODES, small, sweep("large", each=CPU * 4, new=1))
    assert (changed(allocation), [start.nodes for start in allocation.starts]) == ({"c": 0}, [("m",)])


def random_cluster(rng):
    nodes = {
        str(n): Resources(rng.randint(1, 8), rng.choice([0, 0, 2])) for n in range(rng.choice([1, 1, 3]))
    }
    free, sweeps = dict(nodes), []
    for name in "xyz"[: rng.randint(1, 3)]:
        each, shards = Resources(rng.choice([1, 1, 2]), rng.choice([0, 0, 0, 1])), rng.choice([4, 5, 8])
        least, most = sorted([rng.choice([1, 1, 2, 3]), rng.randint(1, shards)])
        trials = []
        for number in range(rng.randint(0, 4)):
            places = [node for node in free for _ in range(free[node].room_for(each))]
            if len(places) >= (workers := rng.randint(least, most)):
                held = tuple(rng.sample(places, workers))
                for node in held:
                    free[node] -= each
                timings = (
                    {least: 1.0} | {size_on(held): rng.uniform(0.2, 1.5)} if workers > least else {least: 1.0}
                )
                pinned = rng.choice([None] * 4 + [rng.randint(least, most)])
                known = {"steps_left": 10 ** rng.uniform(1, 5), "score": rng.random()}
                movable = rng.random() < 0.8
                trials.append(
                    Running(
                        f"{name}{number}",
                        held,
                        movable,
                        movable,
                        pinned,
                        curve(timings, shards),
                        True,
                        **known,
                    )
                )
        waiting = [
            Waiting(f"{name}w{n}", rng.choice([None, None, most])) for n in range(rng.choice([0, 0, 2]))
        ]
        limits = {"concurrency": rng.choice([None, None, 4]), "weight": rng.choice([1, 1, 0.2, 5])}
        new = rng.choice([0, 1, 50])
        sweeps.append(
            Demand(name, name, each, least, most, trials, waiting, new, lead=rng.random(), **limits)
        )
    return nodes, sweeps


def applied(sweeps, allocation):
    changes = {change.trial: change.nodes for change in allocation.changes}
    for before in sweeps:
        starts = [start for start in allocation.starts if start.sweep == before.id]
        pins = {each.id: each.pinned for each in (*before.running, *before.waiting)}
        trials = [replace(t, nodes=changes.get(t.id, t.nodes)) for t in before.running]
        trials += [Running(s.trial or f"new{id(s)}", s.nodes, pinned=pins.get(s.trial)) for s in starts]
        paused = [Waiting(trial.id, trial.pinned) for trial in trials if not trial.nodes]
        waiting = [each for each in before.waiting if each.id not in [start.trial for start in starts]]
        new = before.new - sum(start.trial is None for start in starts)
        yield replace(before, running=[t for t in trials if t.nodes], waiting=paused + waiting, new=new)


def test_dividing_a_sweeps_budget_gives_the_sizes_that_the_allocator_expects():
    for seed in range(1500):
        nodes, sweeps = random_cluster(random.Random(seed))
        allocation = allocate(nodes, sweeps)
        sizes = {
            trial: size
            for each in sweeps
            for trial, size in sizes_within(allocation.budgets[each.id]).items()
        }
        assert sizes == allocation.sizes, seed


def test_a_trial_does_not_grow_past_its_own_limit():
    assert changed(plan(4, sweep("x", running("a", max_workers=2)))) == {"a": 2}
    assert changed(plan(4, sweep("x", running("a", max_workers=1), running("b")))) == {"b": 2}


def test_any_allocation_is_within_capacity_and_bounds_wastes_nothing_and_comes_to_rest():
    for seed in range(3000):
        nodes, sweeps = random_cluster(random.Random(seed))
        history = [sweeps]
        while (allocation := allocate(nodes, sweeps)).changes or allocation.starts:
            assert all(each.reason for each in allocation.changes + allocation.starts), seed
            before = {trial.id: trial for sweep in sweeps for trial in sweep.running}
            for change in allocation.changes:
                kept = min(len(change.nodes), len(before[change.trial].nodes))
                assert before[change.trial].pausable, seed
                assert change.nodes[:kept] == before[change.trial].nodes[:kept], seed
            history.append(sweeps := list(applied(sweeps, allocation)))
            assert len(history) <= 5, seed

        for state in history:
            free = dict(nodes)
            for each in state:
                assert each.new >= 0, seed
                assert len(each.running) <= (each.concurrency or 99), seed
                for trial in each.running:
                    assert each.min_workers <= len(trial.nodes) <= each.max_workers, seed
                    for node in trial.nodes:
                        free[node] -= each.each
            assert all(min(node.cpus, node.gpus) >= 0 for node in free.values()), seed
        if len(nodes) == 1 and all(trial.pausable for each in sweeps for trial in each.running):
            for each in sweeps:
                could_start = (each.waiting or each.new) and len(each.running) < (each.concurrency or 99)
                assert not could_start or free["0"].room_for(each.each) < each.min_workers, seed


def test_a_suspended_trial_waits_for_its_own_node_and_keeps_no_other_trial_out():
    nodes = {"a": Resources(1), "b": Resources(1)}
    waiting = [Waiting("suspended", node="a")]
    free = Demand("x", "x", Resources(1), 1, 1, waiting=waiting, new=1)
    busy = replace(free, running=[Running("other", ("a",))])
    gone = replace(free, waiting=[Waiting("suspended", node="c")])
    starts = [{s.trial: s.nodes for s in allocate(nodes, [each]).starts} for each in (free, busy, gone)]
    assert starts == [{"suspended": ("a",), None: ("b",)}, {None: ("b",)}, {None: ("a",)}]


@pytest.mark.parametrize(("limit", "sizes"), [(None, [3]), (2, [2]), (1, [])])
def test_a_trial_under_its_least_size_grows_again_before_others_start(limit, sizes):
    trial = Running("a", ("n",), max_workers=limit)
    allocation = allocate({"n": Resources(3)}, [Demand("x", "x", Resources(1), 3, 3, [trial], new=9)])
    assert ([len(change.nodes) for change in allocation.changes], allocation.starts) == (sizes, [])


@pytest.mark.parametrize(
    ("resizable", "pausable", "sizes"), [(True, False, [1]), (False, True, [0]), (False, False, [])]
)
def test_a_trial_gives_way_by_shrinking_or_by_pausing_as_it_can(resizable, pausable, sizes):
    holder = Demand("x", "x", Resources(1), 1, 2, [Running("a", ("n", "n"), resizable, pausable)], lead=9)
    allocation = allocate({"n": Resources(2)}, [holder, Demand("y", "y", Resources(1), 1, 1, new=2)])
    assert [len(change.nodes) for change in allocation.changes] == sizes
