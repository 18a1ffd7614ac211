"""A trial's state machine, with a fake clock and fake processes that check the protocol."""

import itertools
import random
from collections import Counter, deque
from dataclasses import replace
from pathlib import Path

import pytest

from tuner.allocation.speed import Speeds
from tuner.engine.controller import judging
from tuner.engine.controller.lease import Lease, ResumedInPlace, Start
from tuner.engine.workers.pool import Reservation
from tuner.resources import Resources
from tuner.runtime import protocol
from tuner.runtime.launch import Job, Launch
from tuner.runtime.protocol import Blocked, Ended, Exited, Outcome, Reported, Verdict
from tuner.runtime.worker_group import Cause, JoinFailed, Resized
from tuner.spec import loading
from tuner.states import Request
from tuner.stopping.rungs import Result, Rungs

LAUNCH = Launch(Job(0, 0, {}, 4, metric="m"), "a:b", None, None, Path())
STEPS, RUNGS = 30, (5, 15)
ONE_CPU = Resources(1)


class Trial:
    """A lease, and a model of its processes. Each process's events are in order, but arrive at any time."""

    def __init__(self, workers=1, least=1, set_up=1.0, size=ONE_CPU, launch=LAUNCH, **start):
        self.set_up, self.size = set_up, size
        self.now, self.step = 0.0, 0
        self.ids = itertools.count(1)
        self.reserved, self.freed = set(), set()
        self.states, self.outbox, self.joins = {}, {}, {}
        self.commands, self.verdicts, self.orders = deque(), deque(), deque()
        self.is_stopped = self.holds_a_lock = self.declines = False
        self.members, self.waits, self.at_rung, self.pruned = [1], workers > 1, False, False
        self.lease = Lease(1, None, self.reserve(workers), "why", Speeds(4, least), lambda: self.now)
        self.lease.start(Start("trial", launch, **start), self, least)

    def reserve(self, count):
        new = [Reservation(next(self.ids), None, self.size, "node") for _ in range(count)]
        self.reserved |= {each.id for each in new}
        return new

    def resize(self, size):
        workers = self.lease.workers[:size]
        self.lease.resize(workers + self.reserve(size - len(workers)), Cause())

    # As `Processes`

    def start(self, process, job):
        assert process not in self.states
        assert job.leads == (process == 1)
        self.states[process], self.outbox[process] = "set-up", deque([protocol.Forked()])

    def send(self, process, command):
        assert self.states[process] not in ("stopping", "gone")
        if isinstance(command, protocol.Join):
            assert self.states[process] in ("ready", "dead")
            self.joins[command.generation, command.rank] = process
        elif isinstance(command, protocol.Suspend | protocol.Resume):
            assert (process, list(self.orders)) == (1, [])  # Ray could reorder two
            self.orders.append(command)
        else:
            assert process == 1
            (self.verdicts if isinstance(command, Verdict) else self.commands).append(command)

    def stop(self, process):
        assert self.states.get(process) not in ("stopping", "gone")
        self.states[process] = "stopping"
        self.lease.stopping.add(process)

    # What can happen next

    def moves(self):
        for process, state in self.states.items():
            if self.outbox.get(process):
                yield lambda p=process: self.lease.handle(p, self.outbox[p].popleft())
            if state == "set-up" and not (process == 1 and self.is_stopped):
                yield lambda p=process: self.emit(p, "ready", protocol.Ready(("host", 1), self.set_up, STEPS))
            if state == "stopping":
                yield lambda p=process: self.finish_stopping(p)
        if self.orders:
            yield self.obey
        if self.lease.has_just_stopped:
            yield self.lease.note_suspended
        waits = self.verdicts if self.at_rung else self.commands if self.waits else True
        if self.states[1] == "ready" and waits and not self.is_stopped:
            yield self.lead

    def emit(self, process, state, event):
        self.states[process] = state
        self.outbox[process].append(event)

    def finish_stopping(self, process):
        self.states[process] = "gone"
        for reservation in self.lease.process_stopped(process):
            assert reservation.id not in self.freed
            self.freed.add(reservation.id)

    def obey(self):
        order = self.orders.popleft()
        assert self.is_stopped == (order == protocol.Resume())
        assert self.members == [1]
        if self.is_stopped:
            self.is_stopped, answer = False, protocol.Resumed()
        else:
            self.is_stopped = not (order.is_optional and self.holds_a_lock)
            answer = protocol.Suspended() if self.is_stopped else protocol.NotSuspended()
        self.outbox[1].append(answer)

    def resume(self, workers=1):
        self.lease.resume(self.lease.number + 1, [self.lease.leader, *self.reserve(workers - 1)], "again", 4)

    def pass_time(self, seconds):
        self.now += seconds
        self.lease.pass_time(seconds)

    def lead(self):
        if self.at_rung:
            self.at_rung, self.pruned = False, self.verdicts.popleft().pruned
        elif self.pruned:
            self.emit(1, "dead", Ended(Outcome.PRUNED, self.step))
        elif self.declines and self.commands and self.commands[0] == protocol.Halt(is_optional=True):
            self.outbox[1].append(protocol.Declined(self.commands.popleft(), "a reason"))
        elif self.commands and isinstance(self.commands[0], protocol.Halt):
            self.emit(1, "dead", Ended(Outcome.PAUSED, self.step))
        elif self.commands:
            command, self.waits = self.commands.popleft(), False
            assert 1 <= command.keep <= len(self.members)
            joiners = [self.joins[command.generation, rank] for rank in range(command.keep, command.size)]
            self.members = self.members[: command.keep] + joiners
            self.outbox[1].append(protocol.Regrouped(self.step, 0.01))
        elif self.step == STEPS:
            self.members = [1]
            self.outbox[1].append(protocol.LoopEnded())
            self.emit(1, "dead", Ended(Outcome.COMPLETED, self.step))
        else:
            # A step needs every member, so none may have been stopped under the leader.
            assert (
                not {self.states[each] for each in self.members} & {"stopping", "gone"} or self.lease.ending
            )
            self.step += 1
            self.at_rung = self.step in RUNGS
            self.outbox[1].append(Reported(self.step, self.step, {"m": 1.0}))
            self.outbox[1] += [protocol.AtRung(self.step, self.step, 1.0, True)] * self.at_rung

    def run_until(self, condition):
        while not condition():
            next(self.moves())()
        return self.lease

    def records(self, kind):
        return [record for record in self.lease.records if isinstance(record, kind)]


def disturb(trial, rng, least, allowed):
    """Do one thing at random that a user or a fault might. Returns the outcomes that it may cause."""
    lease, action = trial.lease, rng.choice(allowed)
    in_set_up = [p for p, state in trial.states.items() if state == "set-up" and p != 1]
    if action == "resize" and lease.resizable and not lease.is_suspended:
        trial.resize(rng.randint(least, 4))
    elif action == "joiner fails" and in_set_up:
        trial.emit(
            rng.choice(in_set_up),
            "dead",
            rng.choice([Exited(-9), Exited(1), Ended(Outcome.FAILED, error="x")]),
        )
        return {Outcome.FAILED, Outcome.LOST} if least > 1 else set()
    elif action == "time passes":
        trial.pass_time(20)
    elif action == "preempt" and lease.pausable and not lease.is_suspended:
        lease.preempt("for another")
        return {Outcome.PAUSED}
    elif action == "kill" and (ready := [p for p, state in trial.states.items() if state == "ready"]):
        trial.emit(rng.choice(ready), "dead", Exited(-9))
        return {Outcome.LOST}
    elif action in list(Request):
        lease.ask(action, "asked")
        return {Request.PAUSE: {Outcome.PAUSED}, Request.CANCEL: {Outcome.CANCELLED}}.get(action, set())
    return set()


def test_any_order_of_events_ends_the_trial_for_a_real_cause_and_frees_each_worker_once():
    seen = Counter()
    for seed in range(2000):
        rng = random.Random(seed)
        least = rng.choice([1, 1, 2])
        trial = Trial(size := rng.randint(least, 3), least)
        lease, possible, rungs = trial.lease, {Outcome.COMPLETED}, []
        allowed = ["resize"] * 6 + ["joiner fails"] * 4 + ["time passes", Request.RUN]
        allowed += rng.sample(["kill", Request.PAUSE, Request.CANCEL, "preempt"], rng.choice([0, 1, 1, 3]))
        trial.declines = rng.random() < 0.3
        while not lease.finished:
            moves = list(trial.moves())
            if lease.is_suspended and lease.is_stopped and (not moves or rng.random() < 0.3):
                trial.resume(rng.randint(least, 3))
            elif not moves and lease.resizable and len(lease.workers) < least:
                trial.resize(least)  # as the allocator does
            elif (
                not lease.is_suspended
                and lease.at_rung
                and not lease.ending
                and (not moves or rng.random() < 0.3)
            ):
                pruned = rng.random() < 0.1
                possible |= {Outcome.PRUNED} if pruned else set()
                rungs.append(lease.at_rung.rung)
                lease.answer(pruned)
            elif rng.random() < 0.15:
                possible |= disturb(trial, rng, least, allowed)
            else:
                assert moves, f"seed {seed}: the trial waits for nothing"
                rng.choice(moves)()
            assert all(trial.states.get(each, "gone") == "gone" for each in trial.freed), seed
            held = trial.reserved - trial.freed - ({1} if lease.is_suspended else set())
            assert lease.reservations.keys() == held, seed

        assert lease.ending.outcome in possible, seed
        assert set(trial.states.values()) == {"gone"}, seed
        assert rungs == list(RUNGS[: len(rungs)]), seed
        for change in trial.records(Resized | ResumedInPlace):
            assert getattr(change, "before", size) == size, seed
            assert least <= (size := change.workers) or isinstance(change, ResumedInPlace), seed
        seen.update([lease.ending.outcome, *map(type, lease.records)])
    assert all(seen[kind] > 10 for kind in [*Outcome, Resized, JoinFailed, ResumedInPlace]), seen


def test_a_trial_reaches_the_last_size_that_was_asked_for():
    for seed in range(200):
        rng, trial = random.Random(seed), Trial()
        lease = trial.run_until(lambda: trial.lease.at_rung)  # noqa: B023
        for size in rng.choices(range(1, 5), k=4):
            trial.resize(size)
        lease.answer(pruned=False)
        while moves := [
            move for move in trial.moves() if move != trial.lead or trial.commands or trial.at_rung
        ]:
            rng.choice(moves)()
        assert (len(trial.members), lease.slots) == (size, size), seed


def test_a_pause_cannot_be_taken_back_but_can_become_a_cancellation():
    lease = Trial().lease
    for asked, holds in [(Request.PAUSE,) * 2, (Request.RUN, Request.PAUSE), (Request.CANCEL,) * 2]:
        lease.ask(asked, "asked")
        assert lease.request is holds
    assert lease.ending == Ended(Outcome.CANCELLED)


def test_the_allocator_stops_counting_on_a_pause_that_does_not_happen():
    trial = Trial()
    lease = trial.run_until(lambda: trial.lease.in_loop)
    lease.ask(Request.PAUSE, "asked")
    assert lease.leaving
    trial.now += 61
    assert not lease.leaving


@pytest.mark.parametrize(
    ("start", "value", "asks"),
    [
        ({}, 1.0, False),  # an exact trial that started again reports the same
        ({}, 0.9, True),
        ({"reports": 9}, 0.9, False),  # it resumed from a checkpoint, and SQL keeps the first report
        ({"is_replay": True}, 0.9, False),
    ],
)
def test_a_stored_verdict_holds_unless_its_report_has_been_replaced_by_another_value(start, value, asks):
    keys = {"metric": {"name": "m"}, "early_terminate": {"type": "hyperband", "min_iter": 5}}
    spec = loading.load_dict({"entrypoint": "a:b", "method": "grid"} | keys).spec
    trial, rungs = Trial(**start), Rungs(spec, [Result("trial", 0, 5, value, pruned=True)])
    judging.note_arrivals(rungs, [trial.run_until(lambda: trial.lease.at_rung)])
    assert (rungs.verdict(0, 5), rungs.unsaved) == ((None, {0: 5}) if asks else (True, {}))


def test_a_wait_for_the_storage_is_recorded_once_and_is_not_running_time():
    trial = Trial()
    lease = trial.run_until(lambda: trial.lease.in_loop)
    for reason in ("full", "still full", None):
        lease.handle(1, Blocked(reason))
        lease.pass_time(10)
    assert (trial.records(Blocked), lease.seconds, lease.blocked) == ([Blocked("full")], 10, {})


def in_loop(**keys):
    trial = Trial(**keys)
    trial.run_until(lambda: trial.lease.in_loop)
    return trial


def in_set_up(**keys):
    trial = Trial(**keys)
    trial.run_until(lambda: trial.lease.forked)
    return trial


def suspended(trial):
    """Only its runner answers meanwhile."""
    trial.obey()
    return trial.run_until(lambda: trial.lease.is_suspended)


@pytest.mark.parametrize(("trained", "in_place"), [(1, True), (299, True), (300, False)])
def test_a_preemption_repeats_a_set_up_only_once_that_is_repaid(trained, in_place):
    trial = in_loop(set_up=60)
    trial.pass_time(trained)
    trial.lease.preempt("for another")
    lease = trial.run_until(lambda: trial.lease.is_suspended or trial.lease.finished)
    assert (lease.is_suspended, lease.ending and lease.ending.outcome) == (
        in_place,
        None if in_place else "paused",
    )


@pytest.mark.parametrize("keys", [{"size": Resources(1, 1)}, {"workers": 2, "least": 2}])
def test_a_trial_that_cannot_give_up_its_workers_in_place_keeps_them_until_its_set_up_is_repaid(keys):
    trial = in_loop(set_up=60, **keys)
    trial.run_until(lambda: trial.step)
    assert not trial.lease.pausable
    trial.pass_time(300)
    assert trial.lease.pausable


def test_a_user_can_pause_a_trial_on_a_gpu_in_place_and_it_keeps_its_worker():
    trial = in_set_up(size=Resources(1, 1))
    trial.lease.ask(Request.PAUSE, "asked")
    assert (trial.lease.leaving, suspended(trial).slots) == (False, 1)


def test_time_spent_suspended_is_neither_running_time_nor_set_up_nor_a_step():
    trial = in_set_up(set_up=1005)
    trial.pass_time(5)
    trial.lease.preempt("for another")
    lease = suspended(trial)
    trial.pass_time(1000)
    trial.resume()
    trial.run_until(lambda: lease.in_loop)
    for seconds in (1000, 0.5):
        lease.handle(1, protocol.Timed(1, seconds))
    assert (lease.seconds, lease.pace.set_up_seconds, lease.length[:2]) == (5, 5, (5, 0.5 * STEPS))


def test_a_pause_that_would_lose_state_is_made_in_place_until_the_service_stops():
    trial = in_loop()
    trial.declines = True
    trial.lease.ask(Request.PAUSE, "asked")
    lease = trial.run_until(lambda: trial.lease.is_suspended)
    assert (lease.ending, lease.slots) == (None, 0)
    lease.ask(Request.PAUSE, "the service is stopping", must_end=True)
    assert trial.run_until(lambda: lease.finished).ending == Ended(Outcome.PAUSED, trial.step)


def test_a_pause_that_would_lose_state_is_made_in_place_on_a_gpu_too():
    trial = in_loop(size=Resources(1, 1))
    trial.declines = True
    trial.lease.ask(Request.PAUSE, "asked")
    assert trial.run_until(lambda: trial.lease.is_suspended).ending is None


def test_a_trial_that_is_tied_to_one_worker_does_not_grow_and_still_pauses_with_a_checkpoint():
    trial = in_loop()
    trial.lease.handle(1, protocol.Tied("a reason"))
    trial.lease.ask(Request.PAUSE, "asked")
    lease = trial.run_until(lambda: trial.lease.finished)
    assert (lease.size_limit, lease.ending) == (1, Ended(Outcome.PAUSED, trial.step))


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("declines", [False, True])
def test_a_pause_that_comes_as_the_loop_begins_saves_a_checkpoint_if_it_can(workers, declines):
    trial = in_set_up(workers=workers)
    trial.declines, lease = declines, trial.lease
    trial.emit(1, "ready", protocol.Ready(("host", 1), 1.0, STEPS))  # which the lease has yet to hear
    lease.ask(Request.PAUSE, "asked")
    trial.obey()
    trial.run_until(lambda: lease.finished or lease.is_suspended)
    assert (lease.is_suspended, lease.ending) == (declines, None if declines else Ended(Outcome.PAUSED, 0))


def test_a_pause_that_comes_as_the_loop_ends_is_made_in_place():
    trial = in_loop()
    trial.lease.ask(Request.PAUSE, "asked")
    assert (type(trial.commands.popleft()), list(trial.orders)) == (protocol.Halt, [])
    trial.lease.handle(1, protocol.LoopEnded())
    assert suspended(trial).ending is None


def test_a_trial_that_holds_a_lock_declines_a_preemption_and_delays_a_pause_by_up_to_a_minute():
    trial = in_set_up()
    trial.holds_a_lock, lease = True, trial.lease

    def answer():
        trial.obey()
        lease.handle(1, trial.outbox[1].popleft())
        return lease.is_stopped, lease.request, lease.pausable

    lease.preempt("for another")
    assert answer() == (False, Request.RUN, False)
    lease.ask(Request.PAUSE, "asked")
    trial.pass_time(59)
    assert answer() == (False, Request.PAUSE, False)
    trial.pass_time(2)
    assert answer() == (True, Request.PAUSE, False)


def test_a_resumable_program_is_preempted_in_place_and_ended_when_a_user_pauses_it():
    trial = in_set_up(launch=replace(LAUNCH, job=replace(LAUNCH.job, is_resumable=True)))
    trial.lease.preempt("for another")
    assert suspended(trial).ending is None
    trial.lease.ask(Request.PAUSE, "asked")
    assert (trial.lease.ending, trial.states[1]) == (Ended(Outcome.PAUSED), "stopping")


@pytest.mark.parametrize("pruned", [False, True])
def test_a_verdict_that_comes_as_the_trial_stops_at_its_rung_lets_it_go_on(pruned):
    trial = in_set_up()
    lease = trial.lease
    lease.handle(1, protocol.AtRung(0, 1, 0.5, is_feasible=True))
    lease.answer(None)
    assert lease.leaving
    trial.obey()
    lease.answer(pruned)
    lease.handle(1, trial.outbox[1].popleft())
    assert (lease.has_just_stopped, *trial.orders, *trial.verdicts) == (
        False,
        protocol.Resume(),
        Verdict(pruned),
    )
