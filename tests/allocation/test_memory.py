"""Scheduling by memory, with made-up figures in GiB."""

import itertools
import math

import pytest

from tuner.allocation.memory import SMALL, Account, Awaited, Holder, NodeMemory, Status
from tuner.allocation.peaks import TRIALS_REMEMBERED, Peaks
from tuner.sizes import GIB, MIB

TINY = 0.03


def node(room, machine=16, **keys):
    return NodeMemory(machine * GIB, int((machine - room) * GIB) - 256 * MIB, **keys)


def holder(trial, used, need=0, status=Status.RUNNING, on="n", promise=()):
    return Holder(trial, on, used * GIB, need * GIB, trial, status, promise)


def starts(account, need, nodes=("n",), workers=1, slots=8):
    """The nodes of as many trials as can start."""
    free, found = dict.fromkeys(nodes, slots), []
    while placed := account.place(need * GIB, workers, free, dict.fromkeys(nodes, slots)):
        account.add(placed, need * GIB)
        free = {name: count - placed.count(name) for name, count in free.items()}
        found.append("".join(placed))
    return found


def stopped(memory, *holders):
    return [each.trial for each in Account({"n": memory}, holders).to_stop("n")]


def test_a_trial_counts_by_what_it_takes_or_will_need_whichever_is_more():
    assert len(starts(Account({"n": node(10)}, []), 3)) == 3
    assert len(starts(Account({"n": node(10)}, [holder(1, 0.5, need=3), holder(2, 4, need=3)]), 3)) == 1
    assert len(starts(Account({"n": node(10, setting=7 * GIB)}, []), 3)) == 2


def test_memory_that_other_programs_hold_stops_no_sweep_and_slows_no_small_trial():
    assert len(starts(Account({"n": node(0)}, [holder(1, TINY)]), 3)) == 1
    assert len(starts(Account({"n": node(0)}, [holder(1, 3)]), TINY)) == 8
    assert stopped(node(0), holder(1, TINY), holder(2, 3), holder(3, TINY)) == []
    assert stopped(node(0), holder(1, TINY), holder(2, TINY)) == []


def test_dormant_trials_make_way_for_a_start_but_not_for_growth():
    account = Account({"n": node(10)}, [holder(1, 4), holder(2, 4, need=9, status=Status.DORMANT)])
    assert (account.count("n", 2 * GIB), account.count("n", 2 * GIB, may_drop=False)) == (3, 1)


@pytest.mark.parametrize("status", [Status.PREEMPTED, Status.ENDING])
def test_a_trial_that_is_preempted_or_has_yet_to_exit_keeps_its_memory(status):
    assert starts(Account({"n": node(10)}, [holder(1, 6, status=status)]), 6) == []


def test_the_least_promising_dormant_trials_are_dropped_for_what_the_others_will_need():
    dormant = [holder(n, 2, status=Status.DORMANT, promise=(p,)) for n, p in ((1, 0.9), (2, 0.1), (3, 0.5))]
    assert stopped(node(10), *dormant, holder(4, 0, need=4)) == []
    assert stopped(node(10), *dormant, holder(4, 0, need=7)) == [2, 3]


def test_when_memory_runs_out_suspended_trials_stop_first_and_then_the_newest():
    trials = [
        holder(1, 3, status=Status.PREEMPTED),
        holder(2, 3),
        holder(3, 3),
        holder(4, 3),
        holder(5, TINY),
    ]
    assert [stopped(node(room), *trials) for room in (13, 10, 7, 1)] == [[], [1], [1, 4], [1, 4, 3]]
    assert stopped(node(7), holder(1, 3), holder(2, 3), holder(3, 3, status=Status.ENDING)) == []
    assert stopped(node(5), holder(1, 3), holder(2, 3), holder(3, 0, need=3)) == [2]
    assert stopped(node(7), holder(1, 3, need=9), holder(2, 3, need=9)) == []


def test_small_trials_stop_if_that_saves_a_large_one_or_keeps_the_setting():
    assert stopped(node(4), holder(1, 3.96), holder(2, TINY), holder(3, TINY)) == [3]
    assert stopped(node(9, setting=70 * MIB), *(holder(n, TINY) for n in (1, 2, 3))) == [3]


def test_the_only_trial_is_left_to_the_kernel_unless_the_service_would_die_too_or_it_passes_the_setting():
    assert stopped(node(4), holder(1, 5)) == stopped(node(4, setting=6 * GIB), holder(1, 5)) == []
    assert stopped(node(4, kills_whole_cgroup=True), holder(1, 5)) == [1]
    assert stopped(node(9, setting=4 * GIB), holder(1, 5)) == [1]


def test_a_trial_that_may_not_fit_is_tried_only_on_the_largest_nodes():
    nodes = {"s": node(6, machine=8), "l": node(20, machine=64)}
    assert starts(Account(nodes, []), 30, "sl") == ["l"]
    assert starts(Account(nodes, []), 30, "s") == ["s"]
    assert starts(Account(nodes, []), 6, "sl", workers=2) == ["sl", "ll"]
    assert starts(Account(nodes, []), 30, "sl", workers=2, slots=1) == ["sl"]
    assert starts(Account({}, []), 6, "sl") == ["s", "l"]


def test_later_trials_leave_room_for_the_sweep_that_has_waited_longest():
    def account(need):
        return Account({"n": node(10)}, [holder(1, 4), holder(3, 1)], Awaited("n", need * GIB, since=2))

    assert [len(starts(account(need), 1)) for need in (7, 12)] == [2, 0]
    assert [len(starts(account(need), TINY)) for need in (12, math.inf)] == [8, 0]
    assert starts(Account({"n": node(10)}, [], Awaited("n", 12 * GIB, 2)), 1) == []


def test_a_trial_that_needs_a_whole_node_waits_for_small_ones_and_keeps_them_out():
    assert starts(Account({"n": node(10)}, [holder(1, TINY)]), math.inf) == []
    assert starts(account := Account({"n": node(10)}, []), math.inf) == ["n"]
    assert starts(account, TINY) == []


def test_the_need_is_the_stated_one_until_trials_take_more():
    assert Peaks().need() == 0
    peaks = Peaks(stated=2 * GIB)
    peaks.note({"a": 1.95 * GIB})
    assert peaks.need() == 2 * GIB
    peaks.note({"a": 3 * GIB})
    peaks.note({"a": GIB, "b": GIB})
    assert peaks.need() == peaks.need("b") == pytest.approx(3.3 * GIB)


def test_a_rare_large_trial_does_not_set_the_need_of_the_others_and_old_ones_are_forgotten():
    peaks, names = Peaks(), map(str, itertools.count())

    def run(size, count):
        for name in itertools.islice(names, count):
            peaks.note({name: size * GIB})
            peaks.note_end(name)
        return round(peaks.need() / GIB, 1)

    peaks.note({"large": 10 * GIB})
    assert [run(1, 3), run(1, 1), run(5, 50), run(2, TRIALS_REMEMBERED)] == [11, 1.1, 5.5, 2.2]
    assert peaks.need("large") == pytest.approx(11 * GIB)


def test_each_kill_raises_the_trials_need_and_a_failed_trial_teaches_nothing():
    peaks = Peaks()
    peaks.note_kill("a", 2 * GIB)
    assert (peaks.need("a"), peaks.need()) == (3 * GIB, pytest.approx(2.2 * GIB))
    peaks.note_kill("a", GIB)
    assert peaks.need("a") == 6 * GIB
    peaks.note_end("a", has_failed=True)
    assert SMALL < peaks.need() < 2 * SMALL
