"""Orders that overtake each other, which real processes would show only by chance."""

from tuner.runtime.protocol import (
    Ended,
    Exited,
    Halt,
    Job,
    Join,
    LoopEnded,
    Outcome,
    Ready,
    Regroup,
    Regrouped,
)
from tuner.runtime.worker_group import Cause, Resized, WorkerGroup

ADDRESS = ("127.0.0.1", 1)


class Log(list):
    def start(self, seat, job):
        self.append(("start", seat))

    def send(self, seat, order):
        self.append((order, seat))

    def release(self, seat):
        self.append(("release", seat))

    def take(self):
        taken, self[:] = list(self), []
        return taken


def crew_of(*seats):
    log = Log()
    crew = WorkerGroup(Job(0, 0, {}, 4), seats, log)
    for seat in seats:
        crew.hear(seat, Ready(ADDRESS))
    if len(seats) > 1:
        assert crew.hear(seats[0], Regrouped(0, 0.1)) is None  # forming the first group is no resize
    log.clear()
    return crew, log


def test_the_leader_is_not_disturbed_until_every_joiner_is_ready():
    crew, log = crew_of(1)
    crew.resize([1, 2, 3], Cause("why"))
    crew.hear(2, Ready())
    assert log.take() == [("start", 2), ("start", 3)]
    crew.hear(3, Ready())
    assert log.take() == [(Join(1, 1, 3, ADDRESS), 2), (Join(1, 2, 3, ADDRESS), 3), (Regroup(1, 1, 3), 1)]
    assert crew.hear(1, Regrouped(7, 0.1)) == Resized(1, 3, 7, 0.1, Cause("why"))


def test_followers_start_only_once_the_leader_is_at_the_loop():
    log = Log()
    crew = WorkerGroup(Job(0, 0, {}, 4), [1, 2], log)
    assert log.take() == [("start", 1)]
    crew.hear(1, Ready(ADDRESS))
    assert log.take() == [("start", 2)]


def test_a_joiner_that_is_no_longer_wanted_is_dropped_in_its_set_up():
    crew, log = crew_of(1)
    crew.resize([1, 2], Cause())
    crew.resize([1], Cause())
    crew.hear(2, Exited(-9))
    assert (log, crew.ending) == ([("start", 2), ("release", 2)], None)


def test_a_resize_that_is_under_way_is_finished_before_the_next():
    crew, log = crew_of(1, 2)
    crew.resize([1], Cause("first"))
    crew.resize([1, 3], Cause("second"))
    crew.hear(3, Ready())
    assert log.take() == [(Regroup(2, 1, 1), 1), ("start", 3)]
    assert crew.hear(1, Regrouped(5, 0.1)).cause.reason == "first"
    assert log.take() == [("release", 2), (Join(3, 1, 2, ADDRESS), 3), (Regroup(3, 1, 2), 1)]


def test_a_pause_does_not_wait_for_joiners():
    crew, log = crew_of(1, 2)
    crew.resize([1, 2, 3], Cause())
    crew.halt()
    assert log == [("start", 3), (Halt(), 1), ("release", 3)]


def test_a_loop_that_ends_before_the_resize_lets_everyone_else_go():
    crew, log = crew_of(1, 2)
    crew.resize([1, 2, 3], Cause())
    crew.hear(3, Ready())
    log.clear()
    crew.hear(1, LoopEnded())
    assert log == [("release", 2), ("release", 3)]


def test_the_cause_of_a_failure_counts_and_not_its_symptom():
    crew, _ = crew_of(1, 2)
    crew.hear(1, Ended(Outcome.LOST, error="symptom"))
    assert crew.ending is None
    crew.hear(2, Exited(-11))
    assert (crew.ending.outcome, "SIGSEGV" in crew.ending.error) == (Outcome.FAILED, True)
