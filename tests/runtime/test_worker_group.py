"""The worker group alone, with a fake clock and fake processes. test_lease.py adds random orders."""

import pytest

from tuner.runtime.launch import Job
from tuner.runtime.protocol import (
    Declined,
    Ended,
    Exited,
    Follow,
    Forked,
    Halt,
    Join,
    LoopEnded,
    Outcome,
    Ready,
    Regroup,
    Regrouped,
    Resume,
    Resumed,
    Splitting,
    Suspend,
    Suspended,
)
from tuner.runtime.worker_group import Cause, JoinFailed, Resized, WorkerGroup

ADDRESS = ("127.0.0.1", 1)
READY = Ready(ADDRESS, set_up_seconds=5)


class Log(list):
    now = 0.0

    def start(self, process, job):
        self.append(("start", process))

    def send(self, process, command):
        self.append((command, process))

    def stop(self, process):
        self.append(("stop", process))

    def take(self):
        taken, self[:] = list(self), []
        return taken


def group_of(*processes, least=1, leader_says=READY):
    log = Log()
    group = WorkerGroup(Job(0, 0, {}, 4), processes, log, least, lambda: log.now)
    for process in processes:
        group.handle(process, leader_says if process == processes[0] else Ready())
    if len(processes) > 1:
        assert group.handle(processes[0], Regrouped(0, 0.1)) is None  # forming the first group is no resize
    log.clear()
    return group, log


def test_the_leader_is_not_disturbed_until_every_joiner_is_ready():
    group, log = group_of(1)
    group.resize([1, 2, 3], Cause("why"))
    group.handle(2, Ready())
    assert log.take() == [("start", 2), ("start", 3)]
    group.handle(3, Ready())
    assert log.take() == [(Join(1, 1, 3, ADDRESS), 2), (Join(1, 2, 3, ADDRESS), 3), (Regroup(1, 1, 3), 1)]
    assert group.handle(1, Regrouped(7, 0.1)) == Resized(1, 3, 7, 0.1, Cause("why"))


def test_followers_start_only_once_the_leader_is_at_the_loop():
    log = Log()
    group = WorkerGroup(Job(0, 0, {}, 4), [1, 2], log)
    assert log.take() == [("start", 1)]
    group.handle(1, Ready(ADDRESS))
    assert log.take() == [("start", 2)]


def test_a_joiner_that_is_no_longer_wanted_is_dropped_in_its_set_up():
    group, log = group_of(1)
    group.resize([1, 2], Cause())
    group.resize([1], Cause())
    group.handle(2, Exited(-9))
    assert (log, group.ending) == ([("start", 2), ("stop", 2)], None)


def test_a_resize_that_is_under_way_is_finished_before_the_next():
    group, log = group_of(1, 2)
    group.resize([1], Cause("first"))
    group.resize([1, 3], Cause("second"))
    group.handle(3, Ready())
    assert log.take() == [(Regroup(2, 1, 1), 1), ("start", 3)]
    assert group.handle(1, Regrouped(5, 0.1)).cause.reason == "first"
    assert log.take() == [("stop", 2), (Join(3, 1, 2, ADDRESS), 3), (Regroup(3, 1, 2), 1)]


def test_a_pause_does_not_wait_for_joiners():
    group, log = group_of(1, 2)
    group.resize([1, 2, 3], Cause())
    group.halt()
    assert log == [("start", 3), (Halt(), 1), ("stop", 3)]


def test_joiners_are_let_go_when_the_leader_declines_to_grow():
    group, log = group_of(1)
    group.resize([1, 2], Cause())
    group.handle(2, Ready())
    (command, _) = log.take()[-1]
    assert not command.is_required
    record = group.handle(1, Declined(command, "a reason"))
    assert record == JoinFailed("a reason", 1)
    assert (log, group.ending) == ([("stop", 2)], None)


def test_a_trial_can_be_resized_after_its_leader_has_declined_a_pause():
    group, log = group_of(1)
    group.halt(is_optional=True)
    group.handle(1, Declined(Halt(is_optional=True), "a reason"))
    group.resize([1, 2], Cause())
    assert log == [(Halt(is_optional=True), 1), ("start", 2)]


def test_a_loop_that_ends_before_the_resize_lets_everyone_else_go():
    group, log = group_of(1, 2)
    group.resize([1, 2, 3], Cause())
    group.handle(3, Ready())
    log.clear()
    group.handle(1, LoopEnded())
    assert log == [("stop", 2), ("stop", 3)]


def test_the_cause_of_a_failure_counts_and_not_its_symptom():
    group, _ = group_of(1, 2, least=2)
    group.handle(1, Ended(Outcome.LOST, error="symptom"))
    assert group.ending is None
    group.handle(2, Exited(-11))
    assert (group.ending.outcome, "SIGSEGV" in group.ending.error) == (Outcome.FAILED, True)


def test_a_symptom_without_a_cause_ends_the_trial_after_a_while():
    group, log = group_of(1, 2)
    group.handle(1, symptom := Ended(Outcome.LOST, error="symptom"))
    for log.now, ending in ((9, None), (11, symptom)):
        group.check_timeouts()
        assert group.ending == ending
    assert log == [("stop", 1), ("stop", 2)]


@pytest.mark.parametrize(
    ("event", "error", "limit"),
    [
        (Ended(Outcome.FAILED, error="FileExistsError"), "FileExistsError", 2),
        (Exited(-9), "lack of memory", 2),
        (Exited(-11), "SIGSEGV", 2),
        (Exited(None), "a worker was lost", None),
    ],
)
def test_joiners_are_dropped_when_one_fails_in_its_set_up_and_the_members_are_not_disturbed(
    event, error, limit
):
    group, log = group_of(1, 2)
    group.resize([1, 2, 3, 4], Cause())
    log.clear()
    failed = group.handle(3, event)
    assert (error in failed.error, failed.limit) == (True, limit)
    assert (log, group.wanted, group.ending) == ([("stop", 3), ("stop", 4)], [1, 2], None)


def test_a_joiner_that_hangs_is_dropped_after_a_time_that_follows_from_the_leaders_set_up():
    group, log = group_of(1)
    group.resize([1, 2], Cause())
    log.now = 1000  # installing `requirements` on its node does not count
    assert group.check_timeouts() is None
    group.handle(2, Forked())
    log.now += 49
    assert group.check_timeouts() is None
    log.now += 2
    assert group.check_timeouts() == JoinFailed(
        "its set-up took over 50 s, where the first worker's took 5.0 s", 1
    )
    assert (log, group.ending) == ([("start", 2), ("stop", 2)], None)


@pytest.mark.parametrize("regrouped", [False, True])
def test_a_joiner_that_fails_to_take_the_state_interrupts_the_trial_at_no_cost_in_losses(regrouped):
    group, _ = group_of(1)
    group.resize([1, 2], Cause())
    group.handle(2, Ready())
    if regrouped:  # the leader has sent its state, and does not know yet
        group.handle(1, Regrouped(3, 0.1))
    assert group.handle(2, Ended(Outcome.FAILED, error="size mismatch")) == JoinFailed("size mismatch", 1)
    assert (group.ending.outcome, group.ending.excused) == (Outcome.LOST, True)


def test_an_exception_in_a_step_fails_the_trial_whichever_worker_raises_it():
    group, _ = group_of(1, 2)
    assert group.handle(2, failure := Ended(Outcome.FAILED, step=4, error="bad shard")) is None
    assert group.ending == failure


@pytest.mark.parametrize(("least", "ending"), [(1, None), (2, Outcome.FAILED), (None, Outcome.FAILED)])
def test_a_trial_starts_without_a_failed_follower_only_if_it_has_its_least_size(least, ending):
    log = Log()
    group = WorkerGroup(Job(0, 0, {}, 4), [1, 2], log, least)
    group.handle(1, Ready(ADDRESS))
    group.handle(2, Ended(Outcome.FAILED, error="boom"))
    assert (group.ending and group.ending.outcome) == ending
    if not ending:
        assert log[-1] == (Regroup(1, 1, 1), 1)
        assert group.handle(1, Regrouped(0, 0)) == Resized(2, 1, 0, 0, Cause("a joining worker failed"))


def split_group(*processes, least=1):
    """Its leader splits its models' calls, and its followers have joined."""
    return group_of(*processes, least=least, leader_says=Splitting(ADDRESS))


def test_the_followers_of_a_split_trial_come_in_together_and_leave_at_once():
    group, log = split_group(1)
    group.resize([1, 2, 3], Cause("more"))
    group.handle(2, Ready())
    assert log.take() == [("start", 2), ("start", 3)]
    group.handle(3, Ready())
    group.resize([1, 2], Cause("fewer"))
    assert log.take() == [(Follow((2, 3)), 1), (Follow((2,)), 1), ("stop", 3)]
    assert [group.handle(1, Regrouped(step, 0.1)) for step in (4, 5)] == [
        Resized(1, 3, 4, 0.1, Cause("more")),
        Resized(3, 2, 5, 0.1, Cause("fewer")),
    ]


@pytest.mark.parametrize(
    ("end", "limit"),
    [(Exited(-9), None), (Exited(None), None), (Ended(Outcome.COMPLETED), None), (Exited(1), 1)],
)
def test_a_split_trial_goes_on_without_a_follower_and_is_capped_only_if_that_has_failed(end, limit):
    group, log = split_group(1, 2, least=2)
    failed = group.handle(2, end)
    assert (group.ending, failed and failed.limit, log.take()) == (
        None,
        limit,
        [(Follow(()), 1), ("stop", 2)],
    )


@pytest.mark.parametrize(("end", "limit"), [(Exited(-9), 1), (Exited(None), None)])
def test_a_split_trials_joiner_that_is_killed_caps_it_unless_its_worker_was_lost(end, limit):
    group, _ = split_group(1)
    group.resize([1, 2], Cause())
    assert (group.handle(2, end).limit, group.wanted, group.ending) == (limit, [1], None)


@pytest.mark.parametrize("has_trainer", [False, True])
def test_a_later_loop_is_split_too_whatever_was_asked_at_the_end_of_the_first(has_trainer):
    group, log = split_group(1, 2, 3)
    group.resize([1, 2], Cause())
    if has_trainer:
        group.handle(1, Ready())
        group.halt()
    group.handle(1, LoopEnded())
    assert (group.wanted, group.handle(1, Regrouped(9, 0.1))) == ([1], None)
    group.handle(1, Splitting(ADDRESS))
    log.clear()
    group.resize([1, 4], Cause("again"))
    group.handle(4, Ready())
    assert log.take() == [("start", 4), (Follow((4,)), 1)]
    assert group.handle(1, Regrouped(9, 0.1)) == Resized(1, 2, 9, 0.1, Cause("again"))


def test_a_step_loop_that_follows_split_calls_gets_followers_of_its_own():
    group, log = split_group(1, 2)
    group.resize([1], Cause())
    group.handle(1, Ready(ADDRESS))
    assert group.handle(1, Regrouped(0, 0)) is None
    group.resize([1, 3], Cause("loop"))
    group.handle(3, Ready())
    assert log.take()[-1] == (Regroup(1, 1, 2), 1)
    assert group.handle(1, Regrouped(0, 0.1)) == Resized(1, 2, 0, 0.1, Cause("loop"))


def test_a_split_trial_is_suspended_without_its_followers_and_resumes_with_new_ones():
    group, log = split_group(1, 2)
    group.suspend(is_optional=True)
    group.handle(1, Suspended())
    group.drop_followers()
    assert log.take() == [(Suspend(is_optional=True), 1), (Follow(()), 1), ("stop", 2)]
    group.resume([3])
    group.handle(1, Resumed())
    group.handle(3, Ready())
    assert log.take() == [(Resume(), 1), ("start", 3), (Follow((3,)), 1)]
    assert [group.handle(1, Regrouped(9, 0.1)) for _ in range(2)] == [None, None]  # it resumed on two
