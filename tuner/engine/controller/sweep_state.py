"""An unfinished sweep as the engine holds it: a copy of what SQL says, its limits, and its leases."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy.orm import Session

from tuner.allocation.model import size_on
from tuner.allocation.speed import Speeds
from tuner.db import queries, writes
from tuner.db.tables import SweepRow, TrialRow
from tuner.engine.controller.lease import Lease
from tuner.engine.messages import Admission, Entry, Kind
from tuner.runtime.protocol import BatchGrown, Ended, Forked, Outcome, Ready, Reported, Saved, Timed
from tuner.runtime.worker_group import Resized
from tuner.spec import durations
from tuner.spec.sweep import SweepSpec
from tuner.states import Request, State

# Once the time budget is spent, trials get this long to finish their step and save.
_SAVING_SECONDS = 10.0


@dataclass(frozen=True)
class Wish:
    """What applies to one unfinished trial."""

    request: Request
    reason: str
    pinned: int | None = None
    generation: int | None = None  # it waits there for the rest of the population


class ActiveSweep:
    def __init__(self, row: SweepRow) -> None:
        self.id = row.id
        self.name = row.name
        self.spec = SweepSpec.model_validate(row.spec)
        self.kind = Kind(self.spec.workers.each, tuple(self.spec.requirements or ()))
        self.revision: int | None = None  # None: SQL has changed since this copy was made
        self.request = row.request
        self.reason = row.reason
        self.state = row.state
        self.ended = False
        self.created = 0
        self.seconds = row.seconds  # for which it has held workers
        self.speeds = Speeds(self.spec.shards, self.spec.workers.min)
        self.wishes: dict[str, Wish] = {}
        self.leases: dict[int, Lease] = {}
        self.admissions: list[Admission] = []  # that its experiment has yet to fetch
        self.news = asyncio.Event()  # wakes an experiment that has nothing to do
        self.has_experiment = False
        self.ending_generation = False
        self.lost_experiments = 0
        self.experiment_failures = 0  # since a trial last ended or saved
        self._planned = 0
        self._budget: float | None = None
        self._enough: str | None = None  # why it creates no more trials

    def settle(self, session: Session) -> int:
        """Read the users' requests, and carry out those that need no worker's help. Returns the revision."""
        row = queries.sweep(session, self.id)
        self.request, self._planned, row.seconds = row.request, row.planned_trials, self.seconds
        self._budget = self.spec.time_budget and self.spec.time_budget + row.extra_seconds
        leased = {lease.trial_id for lease in self.leases.values()}
        trials = queries.unfinished_trials(session, self.id)
        wishes = ((trial.id, self._settle_trial(session, trial, trial.id in leased)) for trial in trials)
        self.wishes = {trial_id: wish for trial_id, wish in wishes if wish}
        counts = queries.trial_counts(session, self.id)
        self.created = sum(counts.values())
        self._enough = self._limit_reached(row, counts)
        if not row.state.ended:
            self._settle_state(session, row)
        self.state, self.ended, self.reason = row.state, row.state.ended, row.reason
        return row.revision

    def pass_time(self, seconds: float) -> None:
        was_in_time = not self._overtime
        self.seconds += seconds if self.leases else 0
        for lease in self.leases.values():
            lease.seconds += seconds if lease.forked else 0
        if was_in_time and self._overtime:
            self.revision = None

    def hear(self, lease: Lease, entries: Sequence[Entry]) -> None:
        """Note what the allocator and the limits go by."""
        pace, now = lease.pace, time.monotonic()
        for entry in entries:
            match entry:
                case Forked():
                    lease.forked = True
                case Ready(_, set_up_seconds, last_step):
                    lease.in_loop = True
                    pace.set_up_seconds, pace.last_step = set_up_seconds, last_step
                case Timed(workers, seconds) if workers == len(lease.terms.seats):
                    size = size_on(tuple(seat.node for seat in lease.terms.seats))
                    self.speeds.observe(lease.trial_id or "", size, seconds, now)
                case BatchGrown(_, before, samples, _, last_step):
                    pace.last_step = last_step
                    self.speeds.scale_compute(lease.trial_id or "", samples / before)
                case Resized():
                    pace.stall_seconds, pace.resized_at = entry.stall_seconds, now
                case Reported(rung=int()):
                    lease.director_listens = False
                case Saved():
                    self.experiment_failures = 0

    def rouse(self) -> None:
        if self.needs_tune:
            self.news.set()

    def wish(self, lease: Lease) -> Wish:
        wish = self.wishes.get(lease.trial_id or "") or Wish(self.request, "with its sweep, on request")
        if wish.request is Request.CANCEL:
            return wish
        if self._is_overdue(lease):
            return Wish(Request.CANCEL, "it ran out of time")
        if self._overtime:
            can_save = lease.in_loop and self._overtime < _SAVING_SECONDS
            return Wish(Request.PAUSE if can_save else Request.CANCEL, self._time_is_up)
        if wish.request is Request.RUN and lease.preempted:
            return replace(wish, request=Request.PAUSE, reason=lease.preempted)
        return wish

    def final(self, lease: Lease, ended: Ended) -> tuple[Ended, bool]:
        """How a trial that a limit has stopped goes on record, and whether a failure may be retried."""
        if ended.outcome is Outcome.CANCELLED and self._is_overdue(lease):
            limit = durations.display(self.spec.trial_timeout or 0)
            return Ended(
                Outcome.FAILED, error=f"the trial ran for longer than its `trial_timeout` of {limit}"
            ), False
        if ended.outcome is Outcome.PAUSED and self._overtime:
            return replace(ended, outcome=Outcome.CANCELLED, generation=None), False
        return ended, True

    @property
    def runnable(self) -> list[str]:
        """The trials that have been created, and could run if they had workers."""
        if self.ended or self._overtime:
            return []
        busy = {lease.trial_id for lease in self.leases.values() if not (lease.preempted and lease.leaving)}
        waits = (
            name for name, wish in self.wishes.items() if wish.request is Request.RUN and not wish.generation
        )
        return [trial_id for trial_id in waits if trial_id not in busy]

    @property
    def to_create(self) -> int:
        if self.ended or self._enough or self._overtime or self.request is not Request.RUN:
            return 0
        return max(
            0, self._planned - self.created - sum(not lease.trial_id for lease in self.leases.values())
        )

    @property
    def generation(self) -> tuple[int, list[str]] | None:
        """The generation that is complete, and its trials. One that a user has paused is not waited for."""
        if (
            self.spec.pbt is None
            or self.ended
            or self.revision is None
            or self.leases
            or self.ending_generation
        ):
            return None
        held = {
            name: w.generation for name, w in self.wishes.items() if w.generation and w.request is Request.RUN
        }
        if not held or self.runnable or self.to_create:
            return None
        first = min(held.values())
        return first, [trial_id for trial_id, generation in held.items() if generation == first]

    @property
    def idle(self) -> bool:
        """Nothing runs, and nothing will until a user asks."""
        return not (
            self.leases or self.runnable or self.to_create or self.generation or self.ending_generation
        )

    @property
    def needs_tune(self) -> bool:
        stirs = any(not lease.director_listens or lease.offered.is_set() for lease in self.leases.values())
        return bool(stirs or self.admissions or self.generation or self.idle)

    @property
    def _overtime(self) -> float:
        return max(0.0, self.seconds - self._budget) if self._budget else 0.0

    @property
    def _time_is_up(self) -> str:
        return f"the sweep's time budget of {durations.display(self._budget or 0)} is spent"

    def _is_overdue(self, lease: Lease) -> bool:
        return self.spec.trial_timeout is not None and lease.seconds > self.spec.trial_timeout

    def _settle_trial(self, session: Session, trial: TrialRow, leased: bool) -> Wish | None:
        request = trial.request.within(self.request)
        reason = "on request" if request is trial.request else "with its sweep, on request"
        if not leased:
            if request is Request.CANCEL or self._overtime:
                reason = reason if request is Request.CANCEL else self._time_is_up
                writes.stop_trial(session, trial, State.CANCELLED, reason)
                return None
            if request is Request.PAUSE:
                writes.stop_trial(session, trial, State.PAUSED, reason)
            elif trial.state is State.PAUSED:
                writes.move(session, trial, State.QUEUED)
        return Wish(request, reason, trial.pinned_workers, trial.generation)

    def _limit_reached(self, row: SweepRow, counts: dict[State, int]) -> str | None:
        if self._overtime:
            return self._time_is_up
        if self.created >= self._planned:
            return None
        if row.target_reached_by is not None:
            return f"trial {row.target_reached_by} reached the metric's target"
        # Trials that still run may yet succeed, and then the sweep goes on.
        failures = counts.get(State.FAILED, 0) - row.excused_failures
        if failures >= self.spec.max_failures and not counts.keys() & {State.COMPLETED, State.PRUNED}:
            return f"{failures} trials failed and none succeeded (see `max_failures`)"
        return None

    def _settle_state(self, session: Session, row: SweepRow) -> None:
        if row.state is State.PAUSED and row.request is Request.RUN:
            writes.move(session, row, State.QUEUED)
        if self.leases:
            if row.state is State.QUEUED:
                writes.move(session, row, State.RUNNING)
        elif row.request is Request.CANCEL:
            writes.move(session, row, State.CANCELLED)
            row.reason = None
        elif (self._enough or self.created >= self._planned) and not self.wishes:
            writes.end_sweep(session, row, self._enough)
        elif row.request is Request.PAUSE and row.state is not State.PAUSED:
            writes.move(session, row, State.PAUSED)
