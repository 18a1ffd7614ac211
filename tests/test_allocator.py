import random
from dataclasses import replace

import pytest

from tuner.allocation.allocator import Running, Waiting, allocate
from tuner.resources import Resources

CPU, GPU = Resources(1), Resources(1, 1)


def running(name, workers=1, **changes):
    return replace(Running(name, "sweep", each=CPU, workers=workers, least=1, most=4), **changes)


def sizes(allocation):
    return {name: size.workers for name, size in allocation.sizes.items()}


def started(allocation):
    return [(start.trial.id or start.trial.sweep, start.workers) for start in allocation.starts]


def test_waiting_trials_take_slots_back_from_running_ones():
    allocation = allocate(Resources(4), [running("a", 4)], [Waiting("sweep", CPU, 1, count=2)])
    assert (sizes(allocation), started(allocation)) == ({"a": 2}, [("sweep", 1)] * 2)
    assert allocation.sizes["a"].reason == "a waiting trial needs the slots"


def test_spare_slots_are_spread_evenly_up_to_each_maximum():
    assert sizes(allocate(Resources(6), [running("a"), running("b"), running("c", most=1)], [])) == {
        "a": 3,
        "b": 2,
        "c": 1,
    }
    assert sizes(allocate(Resources(99), [running("a")], [])) == {"a": 4}


def test_an_odd_slot_stays_where_it_is():
    assert sizes(allocate(Resources(3), [running("a", 1), running("b", 2)], [])) == {"a": 1, "b": 2}


def test_a_pin_goes_before_waiting_trials_but_takes_nobodys_minimum():
    allocation = allocate(Resources(4), [running("a", pinned=4), running("b", 2)], [Waiting("sweep", CPU, 1)])
    assert (sizes(allocation), started(allocation)) == ({"a": 3, "b": 1}, [])
    assert sizes(allocate(Resources(4), [running("a", 3, pinned=2)], [])) == {"a": 2}


def test_started_trials_go_before_new_ones_and_sweeps_take_turns():
    waiting = [
        Waiting("x", CPU, 1, count=200),
        Waiting("y", CPU, 1, count=200),
        Waiting("x", CPU, 1, id="paused", pinned=2),
    ]
    assert started(allocate(Resources(5), [], waiting)) == [("paused", 2), ("y", 1), ("y", 1), ("x", 1)]


def test_small_trials_do_not_overtake_a_large_one_that_could_ever_fit():
    small = Waiting("small", CPU, 1, count=9)
    busy = [running("a", sweep="small", most=1)]
    assert started(allocate(Resources(3), busy, [Waiting("large", CPU, 3), small])) == []
    assert (
        started(allocate(Resources(3), busy, [Waiting("too large", CPU * 2, 2), small])) == [("small", 1)] * 2
    )


def test_trials_that_wait_for_a_gpu_hold_up_no_others_and_gpus_bound_growth():
    waiting = [Waiting("gpu", GPU, 1, count=9), Waiting("cpu", CPU, 1, count=2)]
    assert started(allocate(Resources(4, 1), [], waiting)) == [("gpu", 1), ("cpu", 1), ("cpu", 1)]
    assert sizes(allocate(Resources(8, 2), [running("a", each=GPU)], [])) == {"a": 2}


@pytest.mark.parametrize("seed", range(200))
def test_an_allocation_is_within_bounds_wastes_nothing_and_is_stable(seed):
    rng = random.Random(seed)

    def worker():
        return Resources(rng.randint(1, 2), rng.choice([0, 0, 1]))

    def held(trials):
        return sum((trial.each * trial.workers for trial in trials), Resources(0))

    trials = []
    for index in range(rng.randint(0, 6)):
        least, workers, pin, most = sorted(rng.randint(1, 5) for _ in range(4))
        workers, pin = rng.sample([workers, pin], 2)
        pinned = rng.choice([None, None, pin])
        trials.append(Running(str(index), rng.choice("xy"), worker(), workers, least, most, pinned))
    capacity = held(trials) + Resources(rng.randint(0, 6), rng.randint(0, 2))
    waiting = [Waiting(sweep, worker(), rng.randint(1, 2), count=rng.randint(0, 2)) for sweep in "xy"]

    allocation = allocate(capacity, trials, waiting)

    after = [replace(trial, workers=allocation.sizes[trial.id].workers) for trial in trials]
    free = capacity - sum((start.trial.each * start.workers for start in allocation.starts), held(after))
    assert min(free.cpus, free.gpus) >= 0
    for trial in after:
        assert trial.least <= trial.workers <= (trial.pinned or trial.most)
        assert trial.workers == (trial.pinned or trial.most) or not free.room_for(trial.each)
    again = allocate(capacity, after, waiting)
    assert (sizes(again), again.starts) == (sizes(allocation), allocation.starts)
