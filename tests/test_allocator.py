import random
from dataclasses import replace

import pytest

from tuner.allocation.allocator import Running, Waiting, allocate


def running(name, workers=1, **changes):
    return replace(Running(name, "sweep", cpus=1, workers=workers, least=1, most=4), **changes)


def sizes(allocation):
    return {name: size.workers for name, size in allocation.sizes.items()}


def started(allocation):
    return [(start.trial.id or start.trial.sweep, start.workers) for start in allocation.starts]


def test_waiting_trials_take_slots_back_from_running_ones():
    allocation = allocate(4, [running("a", 4)], [Waiting("sweep", 1, 1, count=2)])
    assert (sizes(allocation), started(allocation)) == ({"a": 2}, [("sweep", 1)] * 2)
    assert allocation.sizes["a"].reason == "a waiting trial needs the slots"


def test_spare_slots_are_spread_evenly_up_to_each_maximum():
    assert sizes(allocate(6, [running("a"), running("b"), running("c", most=1)], [])) == {
        "a": 3,
        "b": 2,
        "c": 1,
    }
    assert sizes(allocate(99, [running("a")], [])) == {"a": 4}


def test_an_odd_slot_stays_where_it_is():
    assert sizes(allocate(3, [running("a", 1), running("b", 2)], [])) == {"a": 1, "b": 2}


def test_a_pin_goes_before_waiting_trials_but_takes_nobodys_minimum():
    allocation = allocate(4, [running("a", pinned=4), running("b", 2)], [Waiting("sweep", 1, 1)])
    assert (sizes(allocation), started(allocation)) == ({"a": 3, "b": 1}, [])
    assert sizes(allocate(4, [running("a", 3, pinned=2)], [])) == {"a": 2}


def test_started_trials_go_before_new_ones_and_sweeps_take_turns():
    waiting = [
        Waiting("x", 1, 1, count=200),
        Waiting("y", 1, 1, count=200),
        Waiting("x", 1, 1, id="paused", pinned=2),
    ]
    assert started(allocate(5, [], waiting)) == [("paused", 2), ("y", 1), ("y", 1), ("x", 1)]


def test_small_trials_do_not_overtake_a_large_one_that_could_ever_fit():
    small = Waiting("small", 1, 1, count=9)
    busy = [running("a", sweep="small", most=1)]
    assert started(allocate(3, busy, [Waiting("large", 1, 3), small])) == []
    assert started(allocate(3, busy, [Waiting("too large", 2, 2), small])) == [("small", 1)] * 2


@pytest.mark.parametrize("seed", range(200))
def test_an_allocation_is_within_bounds_wastes_nothing_and_is_stable(seed):
    rng = random.Random(seed)
    trials = []
    for index in range(rng.randint(0, 6)):
        least, workers, pin, most = sorted(rng.randint(1, 5) for _ in range(4))
        workers, pin = rng.sample([workers, pin], 2)
        pinned = rng.choice([None, None, pin])
        trials.append(Running(str(index), rng.choice("xy"), rng.randint(1, 2), workers, least, most, pinned))
    slots = sum(trial.workers * trial.cpus for trial in trials) + rng.randint(0, 6)
    waiting = [
        Waiting(sweep, rng.randint(1, 2), rng.randint(1, 2), count=rng.randint(0, 2)) for sweep in "xy"
    ]

    allocation = allocate(slots, trials, waiting)

    after = [replace(trial, workers=allocation.sizes[trial.id].workers) for trial in trials]
    free = slots - sum(t.workers * t.cpus for t in after) - sum(start.slots for start in allocation.starts)
    assert free >= 0
    for trial in after:
        assert trial.least <= trial.workers <= (trial.pinned or trial.most)
        assert trial.workers == (trial.pinned or trial.most) or trial.cpus > free
    again = allocate(slots, after, waiting)
    assert (sizes(again), again.starts) == (sizes(allocation), allocation.starts)
