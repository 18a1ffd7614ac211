"""An unfinished sweep as the engine holds it: a copy of what SQL says, and its leases."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy.orm import Session

from tuner.allocation.allocator import Running, Waiting
from tuner.engine.lease import Lease
from tuner.engine.messages import Admission
from tuner.spec.sweep import SweepSpec
from tuner.states import Request, State
from tuner.store import ledger, queries
from tuner.store.tables import SweepRow


@dataclass(frozen=True)
class Wish:
    """What applies to one unfinished trial."""

    request: Request
    reason: str
    pinned: int | None


class ActiveSweep:
    def __init__(self, row: SweepRow) -> None:
        self.id = row.id
        self.spec = SweepSpec.model_validate(row.spec)
        self.planned = row.planned_trials
        self.revision: int | None = None  # None: SQL has changed since this copy was made
        self.request = row.request
        self.ended = False
        self.created = 0
        self.wishes: dict[str, Wish] = {}
        self.leases: dict[int, Lease] = {}
        self.admissions: list[Admission] = []  # that its experiment has yet to fetch
        self.news = asyncio.Event()  # wakes an experiment that has no trial
        self.has_experiment = False
        self.experiment_failures = 0

    def settle(self, session: Session) -> int:
        """Read the users' requests, and carry out those that need no worker's help. Returns the revision."""
        row = queries.sweep(session, self.id)
        self.request = row.request
        leased = {lease.trial_id for lease in self.leases.values()}
        wishes = {}
        for trial in queries.unfinished_trials(session, self.id):
            request = trial.request.within(row.request)
            reason = "on request" if request is trial.request else "with its sweep, on request"
            if trial.id not in leased:
                if request is Request.CANCEL:
                    ledger.stop_trial(session, trial, State.CANCELLED, reason)
                    continue
                if request is Request.PAUSE:
                    ledger.stop_trial(session, trial, State.PAUSED, reason)
                elif trial.state is State.PAUSED:
                    ledger.move(session, trial, State.QUEUED)
            wishes[trial.id] = Wish(request, reason, trial.pinned_workers)
        self.wishes = wishes
        self.created = sum(queries.trial_counts(session, self.id).values())
        if not row.state.ended:
            self._settle_state(session, row)
        self.ended = row.state.ended
        return row.revision

    def wish(self, lease: Lease) -> Wish:
        return self.wishes.get(lease.trial_id or "") or Wish(self.request, "with its sweep, on request", None)

    def running(self) -> Iterator[Running]:
        bounds = self.spec.workers
        for lease in self.leases.values():
            size = len(lease.latest.seats)
            limits = (
                (bounds.min, bounds.max, self.wish(lease).pinned) if lease.resizable else (size, size, None)
            )
            yield Running(str(lease.number), self.id, bounds.each, size, *limits)

    def waiting(self) -> Iterator[Waiting]:
        if self.ended:
            return
        bounds = self.spec.workers
        leased = [lease.trial_id for lease in self.leases.values()]
        for trial_id, wish in self.wishes.items():
            if wish.request is Request.RUN and trial_id not in leased:
                yield Waiting(self.id, bounds.each, bounds.min, trial_id, wish.pinned)
        to_create = self.planned - self.created - leased.count(None)
        if self.request is Request.RUN and to_create > 0:
            yield Waiting(self.id, bounds.each, bounds.min, count=to_create)

    @property
    def idle(self) -> bool:
        """Nothing runs, and nothing will until a user asks."""
        return not self.leases and next(self.waiting(), None) is None

    def _settle_state(self, session: Session, row: SweepRow) -> None:
        if row.state is State.PAUSED and row.request is Request.RUN:
            ledger.move(session, row, State.QUEUED)
        if self.leases:
            if row.state is State.QUEUED:
                ledger.move(session, row, State.RUNNING)
        elif row.request is Request.CANCEL:
            ledger.move(session, row, State.CANCELLED)
        elif self.created >= self.planned and not self.wishes:
            ledger.end_sweep(session, row)
        elif row.request is Request.PAUSE and row.state is not State.PAUSED:
            ledger.move(session, row, State.PAUSED)
