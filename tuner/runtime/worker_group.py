"""Brings a trial's processes to the size that is wanted, and works out how the trial ended.

This is a state machine with no I/O of its own: it is told what the processes say, and it asks its
`Workers` to act. A seat is one worker's one process in this trial, and is never used twice.
"""

import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from tuner.runtime.protocol import (
    Command,
    Ended,
    Event,
    Exited,
    Halt,
    Job,
    Join,
    LoopEnded,
    Outcome,
    Output,
    Ready,
    Regroup,
    Regrouped,
    Verdict,
    Waiting,
)

# When a worker loses contact, the peer that failed is given this long to say why.
AWAIT_CAUSE_SECONDS = 10.0

# Sent from outside, by the kernel when memory runs out or by an operator, so another try may succeed.
_EXTERNAL_SIGNALS = (signal.SIGKILL, signal.SIGTERM)


class Workers(Protocol):
    def start(self, seat: int, job: Job) -> None: ...

    def send(self, seat: int, command: Command) -> None: ...

    def release(self, seat: int) -> None:
        """End the seat's process, if it has one. Nothing more is heard from it."""


@dataclass(frozen=True)
class Cause:
    """Why a size was wanted. It comes back with the resize, which a later wish may have overtaken."""

    reason: str = ""
    tune_iteration: int | None = None


@dataclass(frozen=True)
class Resized:
    before: int
    workers: int
    step: int
    stall_seconds: float
    cause: Cause


class WorkerGroup:
    def __init__(self, job: Job, seats: Sequence[int], workers: Workers) -> None:
        self.ending: Ended | None = None
        self.lost_contact: Ended | None = None  # a symptom: its cause should follow in a moment
        self._job = job
        self._workers = workers
        self._leader = seats[0]
        self._wanted = list(seats)
        self._wanted_for = self._forming_for = Cause()
        self._held = set(seats)
        self._members = [self._leader]
        self._started = {self._leader}
        self._ready: set[int] = set()
        self._forming: list[int] | None = None
        self._address: tuple[str, int] | None = None
        self._generation = 0
        self._leader_waits = len(seats) > 1
        self._has_begun = not self._leader_waits  # forming the first group is no resize
        self._settled = False  # the group will not change again
        workers.start(self._leader, first_job(job, len(seats)))

    def resize(self, seats: Sequence[int], cause: Cause) -> None:
        """Members that stay must lead the list, in their present order."""
        self._wanted, self._wanted_for = list(seats), cause
        self._held.update(seats)
        self._converge()

    def halt(self) -> None:
        self._settled = True
        self._workers.send(self._leader, Halt())
        self._converge()

    def judge(self, pruned: bool) -> None:
        self._workers.send(self._leader, Verdict(pruned))

    def hear(self, seat: int, event: Event) -> Event | Resized | None:
        """Take in one event. Returns it, or what it amounts to, if it belongs in the trial's record."""
        if seat not in self._held or self.ending:
            return None
        leads = seat == self._leader
        news: Event | Resized | None = event if leads else None
        match event:
            case Output(text) if not leads:
                news = Output(self._labelled(seat, text))
            case Ready(address):
                self._ready.add(seat)
                self._address = self._address or address
            case Regrouped(step, stall_seconds):
                assert self._forming is not None
                before, self._members, self._forming = len(self._members), self._forming, None
                resized = Resized(before, len(self._members), step, stall_seconds, self._forming_for)
                news = resized if self._has_begun and before != resized.workers else None
                self._has_begun = True
            case Waiting():
                self._leader_waits = True
                return news  # whoever set the stop has the next word
            case LoopEnded():
                self._settled = True
                self._members, self._forming = [self._leader], None
            case Ended() | Exited():
                self._hear_end(seat, event)
                return None
        self._converge()
        return news

    def _hear_end(self, seat: int, event: Ended | Exited) -> None:
        if isinstance(event, Exited):
            self.ending = _explain(event)
        elif event.outcome is Outcome.LOST:
            if seat in (self._forming or self._members):  # one that is leaving may be cut off
                self.lost_contact = event
        elif seat == self._leader or event.outcome is Outcome.FAILED:
            self.ending = event

    def _converge(self) -> None:
        needed = {*self._members, *(self._forming or ()), *(() if self._settled else self._wanted)}
        for seat in sorted(self._held - needed):
            self._held.remove(seat)
            self._workers.release(seat)
        # Followers start only once the leader is at the loop: a function without one runs just once.
        if self._settled or self._address is None:
            return
        joiners = [seat for seat in self._wanted if seat not in self._members]
        for seat in joiners:
            if seat not in self._started:
                self._started.add(seat)
                self._workers.start(seat, replace(self._job, leads=False))
        unchanged = self._wanted == self._members and not self._leader_waits
        if unchanged or self._forming or not self._ready.issuperset(joiners):
            return
        self._leader_waits = False
        self._generation += 1
        self._forming, self._forming_for = self._wanted, self._wanted_for
        size = len(self._forming)
        for seat in joiners:
            self._workers.send(seat, Join(self._generation, self._forming.index(seat), size, self._address))
        self._workers.send(self._leader, Regroup(self._generation, size - len(joiners), size))

    def _labelled(self, seat: int, text: str) -> str:
        seats = self._members if seat in self._members else self._wanted
        label = f"[worker {seats.index(seat) + 1}] " if seat in seats else "[joining worker] "
        return "".join(label + line if line.strip() else line for line in text.splitlines(keepends=True))


def first_job(job: Job, workers: int) -> Job:
    """The leader's, in a trial that starts on this many workers."""
    return replace(job, waits_for_peers=workers > 1)


def _explain(exited: Exited) -> Ended:
    if (code := exited.code) is None:
        return Ended(Outcome.LOST, error=exited.cause or "a worker was lost")
    if code >= 0:
        return Ended(Outcome.FAILED, error=f"a worker's process exited with code {code}")
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    if -code in _EXTERNAL_SIGNALS:
        return Ended(
            Outcome.LOST, error=f"a worker's process was killed by {name}, perhaps for lack of memory"
        )
    return Ended(Outcome.FAILED, error=f"a worker's process crashed with {name}: its log may show where")
