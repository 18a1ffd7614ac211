"""A trial's hold on workers, from its admission until it ends or pauses."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tuner.engine.messages import Entry, Seat, Terms
from tuner.runtime.protocol import Launch
from tuner.states import Request

_PAUSING_SECONDS = 60


@dataclass
class Pace:
    """What a running trial has shown of itself, for the allocator."""

    step: int = 0
    last_step: int | None = None
    score: float | None = None
    set_up_seconds: float = 0.0
    stall_seconds: float = 0.05
    resized_at: float = field(default_factory=time.monotonic)

    @property
    def steps_left(self) -> int:
        """With no end in sight, a trial is taken to be half way."""
        return self.last_step - self.step if self.last_step and self.step <= self.last_step else self.step


class Lease:
    """The allocator and users only make offers. An offer takes force when Tune's scheduler accepts it."""

    def __init__(self, number: int, sweep_id: str, trial_id: str | None, terms: Terms) -> None:
        self.number = number
        self.sweep_id = sweep_id
        self.trial_id = trial_id
        self.terms = terms
        self.offer: Terms | None = None
        self.offered = asyncio.Event()
        self.held = {seat.number: seat for seat in terms.seats}  # also seats on offer, and ones being left
        self.launch: Launch | None = None
        self.forked = False  # as its director has heard, so its end would be heard too
        self.director_listens = False  # to its workers, and has no result for Tune
        self.last_entries: Sequence[Entry] = ()  # to be recorded with its end
        self.vacated: set[int] = set()
        self.asked_to_pause_at: float | None = None
        self.in_loop = False
        self.closing = False
        self.preempted: str | None = None  # why the allocator has paused it
        self.seconds = 0.0  # for which the trial has run, under earlier leases too
        self.pace = Pace()
        self.verdicts: dict[int, bool] = {}

    @property
    def latest(self) -> Terms:
        return self.offer or self.terms

    @property
    def resizable(self) -> bool:
        return self.in_loop and not self.closing and self.latest.request is Request.RUN

    @property
    def leaving(self) -> bool:
        """Its slots are about to be free. A pause needs the end of a step, which a trial that hangs lacks."""
        asked = self.asked_to_pause_at
        is_pausing = self.in_loop and asked is not None and time.monotonic() - asked < _PAUSING_SECONDS
        return self.closing or self.latest.request is Request.CANCEL or is_pausing

    @property
    def slots(self) -> int:
        return sum(seat.size.cpus for seat in self.held.values())

    def offer_seats(self, seats: tuple[Seat, ...], reason: str) -> list[Seat]:
        """Returns the seats of an earlier offer that are no longer part of this one."""
        self.held |= {seat.number: seat for seat in seats}
        return self._offer(Terms(seats, reason))

    def offer_request(self, request: Request, reason: str) -> list[Seat]:
        """A pause that is in force cannot be taken back, but it can become a cancellation."""
        if request.within(self.terms.request) is self.latest.request:
            return []
        return self._offer(Terms(self.terms.seats, reason, request.within(self.terms.request)))

    def accept(self, tune_iteration: int) -> Terms | None:
        accepted = self.offer and replace(self.offer, tune_iteration=tune_iteration)
        self.terms, self.offer = accepted or self.terms, None
        self.offered.clear()
        return accepted

    def leave_loop(self) -> list[Seat]:
        """The leader goes on alone. Its director gives up the other seats that it knows of."""
        self.in_loop = False
        request, reason = self.latest.request, self.latest.reason
        unused = self._offer(self.terms)
        self.terms = replace(self.terms, seats=self.terms.seats[:1])
        return unused + self.offer_request(request, reason)

    def _offer(self, offer: Terms) -> list[Seat]:
        unused = [seat for seat in self.latest.seats if seat not in offer.seats + self.terms.seats]
        for seat in unused:
            del self.held[seat.number]
        same = (offer.seats, offer.request) == (self.terms.seats, self.terms.request)
        self.offer = None if same else offer
        is_pause = self.latest.request is Request.PAUSE
        self.asked_to_pause_at = (self.asked_to_pause_at or time.monotonic()) if is_pause else None
        if self.offer:
            self.offered.set()
        return unused
