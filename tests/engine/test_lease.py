"""A trial's state machine, with a fake clock and fake processes that check the protocol."""

import itertools
import random
from collections import Counter, deque
from pathlib import Path

import pytest

from tuner.allocation.speed import Speeds
from tuner.engine.controller.lease import Judged, Lease, Start, VerdictsOutdated
from tuner.engine.workers.pool import Reservation
from tuner.resources import Resources
from tuner.runtime import protocol
from tuner.runtime.protocol import Blocked, Ended, Exited, Job, Launch, Outcome, Reported, Verdict
from tuner.runtime.worker_group import Cause, JoinFailed, Resized
from tuner.states import Request

LAUNCH = Launch(Job(0, 0, {}, 4, metric="m"), "a:b", None, None, Path())
STEPS, RUNGS = 30, (5, 15)


class Trial:
    """A lease, and a model of its processes. Each process's events are in order, but arrive at any time."""

    def __init__(self, workers=1, least=1, **start):
        self.now, self.step = 0.0, 0
        self.ids = itertools.count(1)
        self.reserved, self.freed = set(), set()
        self.states, self.outbox, self.joins = {}, {}, {}
        self.commands, self.verdicts = deque(), deque()
        self.members, self.waits, self.at_rung, self.pruned = [1], workers > 1, False, False
        self.lease = Lease(1, None, self.reserve(workers), "why", Speeds(4, least), lambda: self.now)
        self.lease.start(Start("trial", LAUNCH, **start), self, least)

    def reserve(self, count):
        new = [Reservation(next(self.ids), None, Resources(1), "node") for _ in range(count)]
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
            if state == "set-up":
                yield lambda p=process: self.emit(p, "ready", protocol.Ready(("host", 1), 1.0, STEPS))
            if state == "stopping":
                yield lambda p=process: self.finish_stopping(p)
        waits = self.verdicts if self.at_rung else self.commands if self.waits else True
        if self.states[1] == "ready" and waits:
            yield self.lead

    def emit(self, process, state, event):
        self.states[process] = state
        self.outbox[process].append(event)

    def finish_stopping(self, process):
        self.states[process] = "gone"
        for reservation in self.lease.process_stopped(process):
            assert reservation.id not in self.freed
            self.freed.add(reservation.id)

    def lead(self):
        if self.at_rung:
            self.at_rung, self.pruned = False, self.verdicts.popleft().pruned
        elif self.pruned:
            self.emit(1, "dead", Ended(Outcome.PRUNED, self.step))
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
            self.outbox[1].append(
                Reported(self.step, self.step, {"m": 1.0}, self.step if self.at_rung else None)
            )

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
    if action == "resize" and lease.resizable:
        trial.resize(rng.randint(least, 4))
    elif action == "joiner fails" and in_set_up:
        trial.emit(
            rng.choice(in_set_up),
            "dead",
            rng.choice([Exited(-9), Exited(1), Ended(Outcome.FAILED, error="x")]),
        )
        return {Outcome.FAILED, Outcome.LOST} if least > 1 else set()
    elif action == "time passes":
        trial.now += 20
        lease.pass_time(20)
    elif action == "kill" and (ready := [p for p, state in trial.states.items() if state == "ready"]):
        trial.emit(rng.choice(ready), "dead", Exited(-9))
        return {Outcome.LOST}
    elif action in list(Request):
        lease.ask(action, "asked")
        return {Request.PAUSE: {Outcome.PAUSED}, Request.CANCEL: {Outcome.CANCELLED}}.get(action, set())
    return set()


def test_any_order_of_events_ends_the_trial_for_a_real_cause_and_frees_each_worker_once():
    seen = Counter()
    for seed in range(1500):
        rng = random.Random(seed)
        least = rng.choice([1, 1, 2])
        trial = Trial(size := rng.randint(least, 3), least)
        lease, possible = trial.lease, {Outcome.COMPLETED}
        allowed = ["resize"] * 6 + ["joiner fails"] * 4 + ["time passes", Request.RUN]
        allowed += rng.sample(["kill", Request.PAUSE, Request.CANCEL], rng.choice([0, 0, 1, 3]))
        while not lease.finished:
            moves = list(trial.moves())
            if (question := lease.question) and (not moves or rng.random() < 0.3):
                pruned = rng.random() < 0.1
                possible |= {Outcome.PRUNED} if pruned else set()
                for _ in range(rng.choice([1, 2])):  # a replaced experiment may answer again
                    lease.judge(question["rung"], pruned)
            elif rng.random() < 0.15:
                possible |= disturb(trial, rng, least, allowed)
            else:
                assert moves, f"seed {seed}: the trial waits for nothing"
                rng.choice(moves)()
            assert all(trial.states.get(each, "gone") == "gone" for each in trial.freed), seed
            assert lease.reservations.keys() == trial.reserved - trial.freed, seed

        assert lease.ending.outcome in possible, seed
        assert set(trial.states.values()) == {"gone"}, seed
        rungs = [each.rung for each in trial.records(Judged)]
        assert rungs == list(RUNGS[: len(rungs)]), seed
        for resized in trial.records(Resized):
            assert resized.before == size, seed
            assert least <= (size := resized.workers), seed
        seen.update([lease.ending.outcome, *map(type, lease.records)])
    assert all(seen[kind] > 10 for kind in [*Outcome, Resized, JoinFailed, Judged]), seen


def test_a_trial_reaches_the_last_size_that_was_asked_for():
    for seed in range(200):
        rng, trial = random.Random(seed), Trial()
        lease = trial.run_until(lambda: trial.lease.question)  # noqa: B023
        for size in rng.choices(range(1, 5), k=4):
            trial.resize(size)
        lease.judge(RUNGS[0], pruned=False)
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
    trial = Trial(verdicts={5: Judged(5, value, pruned=True)}, **start)
    lease = trial.run_until(lambda: trial.lease.question or trial.lease.pruned)
    assert (bool(lease.question), lease.pruned) == (asks, not asks)
    assert trial.records(VerdictsOutdated) == [VerdictsOutdated(5)] * asks


def test_a_wait_for_the_storage_is_recorded_once_and_is_not_running_time():
    trial = Trial()
    lease = trial.run_until(lambda: trial.lease.in_loop)
    for reason in ("full", "still full", None):
        lease.handle(1, Blocked(reason))
        lease.pass_time(10)
    assert (trial.records(Blocked), lease.seconds, lease.blocked) == ([Blocked("full")], 10, {})
