"""An unfinished sweep in the coordinator's memory: a copy of its state in SQL, its limits and its leases."""

import re
from dataclasses import dataclass, replace

from sqlalchemy.orm import Session

from tuner.allocation.lengths import Length, Lengths
from tuner.allocation.peaks import Peaks
from tuner.allocation.speed import Speeds
from tuner.db.reading import queries
from tuner.db.tables import SweepRow, TrialRow
from tuner.db.writing import writes
from tuner.engine.controller import judging
from tuner.engine.controller.lease import Lease
from tuner.engine.messages import Generation, Suggestion, Work
from tuner.engine.search.lag import Lag
from tuner.engine.search.suggestions import needs_models
from tuner.engine.workers.node import WorkerKind
from tuner.engine.workers.pool import Reservation
from tuner.runtime.protocol import Ended, Outcome
from tuner.spec import durations
from tuner.spec.sweep import MAX_TRIALS, SweepSpec
from tuner.states import Request, State
from tuner.stopping.rungs import Rungs

# Once the time budget is spent, trials get this long to finish their step and save.
_SAVING_SECONDS = 10.0
# A Tune trial takes 0.15 s of a core to start. Shorter leases than this get one only to be resized.
_LONG_LEASE_SECONDS = 30.0

# In an error's last line, or for a script that ends as `timeout` does, in its first.
_TIMED_OUT = re.compile(r"(?i)(timed? ?out|alarm clock).*\Z|\Athe script exited with code 124\b")
_OWN_TIMEOUT = "a timeout of its own ran out, perhaps while it was suspended"


@dataclass(frozen=True)
class Intent:
    """What an unfinished trial should be doing, given users' requests for it and for its sweep."""

    request: Request
    reason: str
    pinned: int | None = None
    generation: int | None = None  # it waits at this one for the rest of the population
    number: int = 0
    gpu_model: str | None = None  # on which it began
    rung: int | None = None  # at which it is suspended


class SweepState:
    def __init__(self, row: SweepRow) -> None:
        self.id = row.id
        self.name = row.name
        self.spec = SweepSpec.model_validate(row.spec)
        self.is_warm = bool(row.warm_results)
        self.kind = WorkerKind(self.spec.workers.each, tuple(self.spec.requirements or ()))
        self.revision: int | None = None  # None if SQL has changed since the last `refresh`
        self.request = row.request
        self.reason = self.saved_reason = row.reason
        self.state = row.state
        self.ended = self.is_cleaned_up = False
        self.created = 0
        self.seconds = row.seconds  # for which it has held workers
        self.speeds = Speeds(self.spec.shards, self.spec.workers.min)
        self.lengths = Lengths()
        self.peaks = Peaks(self.spec.workers.memory)
        self.has_swapped = False  # time-slicing has paused one of its trials
        self.intents: dict[str, Intent] = {}  # by trial id
        self.unfinished: set[int] = set()  # the trials' numbers, as of the last commit
        self.rungs: Rungs | None = None
        self.code = self.spec.code  # for new trials
        self.leases: dict[int, Lease] = {}  # by number
        self.suspended: dict[str, Lease] = {}  # by trial id, those that are suspended in place
        self.has_own_timeouts = False  # one of its trials has failed of one, after it was suspended
        self.suggestions: dict[int, Suggestion] = {}  # by number, for the next trials
        self.ending_generation = False
        self.problem: str | None = None  # why Tune or a PBT generation cannot go on
        self._size_limits: dict[str | None, tuple[int, int | None]] = {}  # by trial id, with the pin then
        self._ended_leases, self._their_seconds = 0, 0.0
        self._cannot_import = False
        self._planned = 0
        self._budget: float | None = None
        self._limit: str | None = None  # why it creates no more trials
        self._lag = Lag(self.spec) if self.spec.repeatable and self.spec.method == "bayes" else None
        self._known_below = MAX_TRIALS  # the results that the searcher needs for these trials are in
        self._reviewed_for: object = None

    def refresh(self, session: Session) -> int:
        """Read users' requests, and carry out those that need no worker. Returns the sweep's revision."""
        row = queries.sweep(session, self.id)
        self.has_swapped &= row.planned_trials == self._planned  # once extended, it has other last trials
        self.request, self._planned, row.seconds = row.request, row.planned_trials, self.seconds
        self._budget = row.time_budget
        self.code, self.rungs = row.code, self.rungs or judging.load(session, self.id, self.spec)
        leased = {lease.trial_id for lease in self.leases.values()}
        trials = queries.unfinished_trials(session, self.id)
        intents = ((trial.id, self._refresh_trial(session, trial, trial.id in leased)) for trial in trials)
        self.intents = {trial_id: intent for trial_id, intent in intents if intent}
        self.unfinished = {intent.number for intent in self.intents.values()}
        counts = queries.trial_counts(session, self.id)
        self.created = sum(counts.values())
        row.planned_trials = max(row.planned_trials, self.created)  # one may start just as it is stopped
        self._limit = self._limit_reached(row, counts)
        if not row.state.ended:
            self._update_state(session, row)
        self.state, self.ended, self.saved_reason = row.state, row.state.ended, row.reason
        return row.revision

    def judge(self) -> bool:
        """Give the verdicts that `Rungs` can give. Returns whether anything may have changed."""
        if not (self.rungs or self._lag):
            return False
        asking = judging.note_arrivals(self.rungs, self.leases.values()) if self.rungs else []
        uncreated = len(self.awaiting_params) if self._limit else self._planned - self.created
        before, self._reviewed_for = self._reviewed_for, (frozenset(self.unfinished), uncreated)
        if not asking and before == self._reviewed_for:
            return False
        if self.rungs:
            is_cut_short = not uncreated and self.created < max(self._planned, self.spec.trial_count)
            self.rungs.review(self.unfinished, uncreated, is_cut_short=is_cut_short)
            for lease in asking:
                lease.answer(
                    self.rungs.verdict(lease.trial_number, lease.at_rung.rung if lease.at_rung else 0)
                )
        if lag := self._lag:
            awaited = [n for n in self.unfinished if not (self.rungs and self.rungs.has_missed(n))]
            known = {
                number: len(self.rungs.of(number)) if self.rungs else 0 for number in [*awaited, self.created]
            }
            self._known_below = min(
                n + lag.until_seen(rungs + 1, self.first_rung) for n, rungs in known.items()
            )
        return before != self._reviewed_for or any(lease.at_rung is None for lease in asking)

    @property
    def all_leases(self) -> list[Lease]:
        return [*self.leases.values(), *self.suspended.values()]

    @property
    def is_out_of_time(self) -> bool:
        return bool(self._overtime)

    def note_suspended(self, lease: Lease) -> list[Reservation]:
        """For a lease whose suspension in place is in SQL. Returns the reservation that it gives up."""
        assert lease.trial_id is not None
        self._keep_size_limit(lease)
        self.suspended[lease.trial_id], self.revision = self.leases.pop(lease.number), None
        return lease.note_suspended()

    def prune_in_place(self) -> None:
        """A suspended trial that can no longer go on runs once more, without a slot, to end as others do."""
        for trial_id, lease in self.suspended.items():
            waits = lease.is_stopped and lease.at_rung and self.intent(lease).request is Request.RUN
            if waits and trial_id in self.intents and self._verdict(trial_id):
                lease.answer(pruned=True)

    def length_of(self, lease: Lease) -> Length | None:
        if lease.pace.has_had_loop or not lease.started:
            return lease.length
        return self.lengths.estimate(lease.own_seconds, lease.reports, lease.reported_after, lease.params)

    def pass_time(self, seconds: float) -> None:
        was_in_time = not self._overtime
        self.seconds += seconds if any(not lease.blocked for lease in self.leases.values()) else 0
        for lease in self.leases.values():
            lease.pass_time(seconds)
            self._keep_size_limit(lease)
        if was_in_time and self._overtime:
            self.revision = None

    def size_limit(self, trial_id: str | None) -> int:
        """The most workers that a trial may have. A failed joiner lowers this until the pin changes."""
        limit, pinned = self._size_limits.get(trial_id, (self.spec.workers.max, None))
        intent = self.intents.get(trial_id or "")
        return limit if pinned == (intent and intent.pinned) else self.spec.workers.max

    def intent(self, lease: Lease) -> Intent:
        intent = self.intents.get(lease.trial_id or "") or Intent(self.request, "with its sweep, on request")
        if intent.request is Request.CANCEL:
            return intent
        if self._is_overdue(lease):
            return Intent(Request.CANCEL, "it ran out of time")
        if self._overtime:
            can_save = lease.can_save and self._overtime < _SAVING_SECONDS
            return Intent(Request.PAUSE if can_save else Request.CANCEL, self._time_is_up)
        if intent.request is Request.RUN and lease.preempted:
            return replace(intent, request=Request.PAUSE, reason=lease.preempted)
        return intent

    def ending_to_record(self, lease: Lease) -> tuple[Ended, bool]:
        """The lease's ending, corrected if a limit has caused it, and whether a failure may be retried."""
        ended = lease.ending
        assert ended is not None
        if ended.outcome is Outcome.CANCELLED and self._is_overdue(lease):
            limit = durations.display(self.spec.trial_timeout or 0)
            error = f"the trial ran for longer than its `trial_timeout` of {limit}"
            return Ended(Outcome.FAILED, error=error), False
        if _may_have_timed_out_while_suspended(lease):
            return Ended(Outcome.LOST, error=_OWN_TIMEOUT, excused=True), True
        is_cut_off = lease.reason == self._time_is_up and ended.outcome is Outcome.CANCELLED
        if is_cut_off and lease.is_suspended and lease.awaits_verdict:
            return Ended(Outcome.PRUNED), False
        if ended.outcome is Outcome.PAUSED and self._overtime:
            return replace(ended, outcome=Outcome.CANCELLED, generation=None), False
        return ended, not ended.fails_every_trial

    def ends_routinely(self, lease: Lease) -> bool:
        """True if the ending cannot affect the sweep, so the next trial can start in the same commit."""
        succeeded = bool(lease.ending and lease.ending.outcome in (Outcome.COMPLETED, Outcome.PRUNED))
        succeeded |= bool(lease.ending and lease.ending.rung and self.intent(lease).request is Request.RUN)
        has_target = self.spec.metric and self.spec.metric.target is not None
        return succeeded and not has_target and self.to_create > 0

    def remove(self, lease: Lease) -> None:
        """For a lease whose end is in SQL."""
        self._ended_leases += 1
        self._their_seconds += lease.own_seconds
        self._cannot_import |= bool(lease.ending and lease.ending.fails_every_trial)
        self.has_own_timeouts |= _may_have_timed_out_while_suspended(lease)
        if not self.ends_routinely(lease):
            self.revision = None
        self._keep_size_limit(lease)
        self._keep_length(lease)
        intent = self.intents.pop(lease.trial_id or "", None)
        if lease.trial_id and lease.ending and lease.ending.rung:
            intent = intent or Intent(self.request, "", number=lease.trial_number, gpu_model=lease.gpu_model)
            self.intents[lease.trial_id] = replace(intent, rung=lease.ending.rung)
        self.suspended.pop(lease.trial_id or "") if lease.is_suspended else self.leases.pop(lease.number)

    @property
    def runnable(self) -> list[str]:
        """The trials that have been created, and could run if they had workers."""
        if self.ended or self._overtime:
            return []
        busy = {lease.trial_id for lease in self.leases.values() if not (lease.preempted and lease.leaving)}
        busy |= {trial_id for trial_id, lease in self.suspended.items() if not lease.is_stopped}
        ready = (name for name, i in self.intents.items() if i.request is Request.RUN and not i.generation)
        if not (rungs := self.rungs):
            return [trial_id for trial_id in ready if trial_id not in busy]
        going_on = {
            name: self.intents[name] for name in ready if name not in busy and self._verdict(name) is False
        }
        return sorted(going_on, key=lambda name: rungs.urgency(going_on[name].number, going_on[name].rung))

    @property
    def to_prune(self) -> list[str]:
        """The suspended trials that can no longer go on."""
        if not self.rungs or self.ended:
            return []
        leased = {lease.trial_id for lease in self.all_leases}
        ready = (name for name, intent in self.intents.items() if intent.request is Request.RUN)
        return [name for name in ready if self._verdict(name) and name not in leased]

    def note_ended(self, number: int, state: State) -> None:
        self.unfinished.discard(number)
        if self.rungs and state is State.COMPLETED:
            self.rungs.note_completed(number)

    def note_pruned(self, trial_id: str) -> None:
        self.unfinished.discard(self.intents.pop(trial_id).number)
        self.speeds.forget(trial_id)
        self.peaks.note_end(trial_id)
        if not self.to_create:
            self.revision = None

    def leads(self, lease: Lease) -> bool:
        return bool(
            self.spec.promotes and self.rungs and lease.started and self.rungs.leads(lease.trial_number)
        )

    @property
    def to_create(self) -> int:
        """The count of new trials that have no lease yet."""
        if self.ended or self._limit or self._overtime or self.request is not Request.RUN:
            return 0
        below = min(self._planned, self._known_below)
        if (pilots := self.rungs and self.rungs.pilots) and min([self.created, *self.unfinished]) < pilots:
            below = min(below, pilots)
        return max(0, below - self.created - len(self.awaiting_params))

    @property
    def first_rung(self) -> int:
        """The searcher passes over results from before this report."""
        is_placed = self.rungs and min([self.created, *self.unfinished]) >= self.rungs.pilots
        return self.rungs.first_rung(self.created) if self.rungs and is_placed else 1

    @property
    def may_be_sliced(self) -> bool:
        """False if the order of its trials matters, or they may not run to their ends, or are not exact."""
        spec = self.spec
        if spec.pbt or spec.early_terminate or spec.time_budget or spec.allows_nondeterminism:
            return False
        # A trial that starts early is chosen from fewer results, or may turn out not to have been needed.
        has_target = spec.metric is not None and spec.metric.target is not None
        return not has_target and not (spec.method == "bayes" and self.to_create)

    @property
    def awaiting_params(self) -> list[Lease]:
        return [lease for lease in self.leases.values() if not lease.trial_id and not lease.ending]

    @property
    def suggest_below(self) -> int:
        """Parameters are wanted for all trials whose numbers are below this."""
        # The last trials' parameters show whether their lengths can be predicted.
        ahead = self.to_create if self.to_create < len(self.leases) and self.may_be_sliced else 0
        return self.created + len(self.awaiting_params) + ahead

    def needs_models(self, number: int) -> bool:
        return needs_models(self.spec, number, self.is_warm)

    @property
    def has_long_leases(self) -> bool:
        """On average. Until one has ended, the sweep's own time counts."""
        if self._ended_leases:
            return self._their_seconds / self._ended_leases >= _LONG_LEASE_SECONDS
        return self.seconds >= _LONG_LEASE_SECONDS

    @property
    def generation(self) -> Generation | None:
        """The PBT generation that is complete. A trial that a user has paused is not waited for."""
        if not self.spec.pbt or self.ended or self.revision is None or self.leases or self.ending_generation:
            return None
        running = (intent for intent in self.intents.values() if intent.request is Request.RUN)
        held = {intent.number: intent.generation for intent in running if intent.generation}
        is_restarting = any(not lease.is_stopped for lease in self.suspended.values())
        if not held or self.runnable or self.to_create or is_restarting:
            return None
        first = min(held.values())
        return Generation(first, tuple(number for number in held if held[number] == first))

    @property
    def work(self) -> Work | None:
        """None if nothing runs, and nothing will until a user asks."""
        generation = self.generation
        is_busy = self.leases or self.ending_generation or (self.revision is None and not self.ended)
        if not (is_busy or generation or self.to_create or self.runnable):
            return None
        live = [lease for lease in self.leases.values() if lease.has_tune_trial and lease.lasts(lease.number)]
        return Work(
            tuple(lease.number for lease in live),
            tuple(lease.number for lease in live if lease.question),
            self.suggest_below if self.needs_models(self.suggest_below - 1) else 0,
            generation,
            self.first_rung,
        )

    @property
    def _overtime(self) -> float:
        return max(0.0, self.seconds - self._budget) if self._budget else 0.0

    @property
    def _time_is_up(self) -> str:
        return f"the sweep's time budget of {durations.display(self._budget or 0)} is spent"

    def _verdict(self, trial_id: str) -> bool | None:
        """False for a trial that is not suspended."""
        intent = self.intents[trial_id]
        return self.rungs.verdict(intent.number, intent.rung) if self.rungs and intent.rung else False

    def _keep_size_limit(self, lease: Lease) -> None:
        if lease.size_limit:
            self._size_limits[lease.trial_id] = lease.size_limit, self.intent(lease).pinned
            lease.size_limit = None

    def _keep_length(self, lease: Lease) -> None:
        trial_id, outcome = lease.trial_id or "", lease.ending and lease.ending.outcome
        self.lengths.forget(trial_id)
        if (length := lease.length) and outcome is Outcome.COMPLETED:
            self.lengths.note_completion(length)
        elif outcome is Outcome.COMPLETED and not lease.pace.has_had_loop and not lease.restarted:
            self.lengths.note_completion(Length(0, lease.own_seconds, 0, lease.params), lease.reports)
        elif length and outcome is Outcome.PAUSED and lease.request is Request.PAUSE:
            self.lengths.note_pause(trial_id, length, lease.pausing.seconds_since_asked)

    def _is_overdue(self, lease: Lease) -> bool:
        return self.spec.trial_timeout is not None and lease.seconds > self.spec.trial_timeout

    def _refresh_trial(self, session: Session, trial: TrialRow, leased: bool) -> Intent | None:
        request = trial.request.combined_with(self.request)
        reason = "on request" if request is trial.request else "with its sweep, on request"
        if not leased and trial.id not in self.suspended:
            if trial.rung and self._overtime and request is not Request.CANCEL:
                if trial.state is State.PAUSED:
                    writes.move(session, trial, State.QUEUED)
                writes.prune_suspended(session, trial, f"it is suspended, and {self._time_is_up}")
                return None
            if request is Request.CANCEL or self._overtime:
                reason = reason if request is Request.CANCEL else self._time_is_up
                writes.stop_trial(session, trial, State.CANCELLED, reason)
                return None
        if not leased and request is Request.PAUSE and trial.state is not State.PAUSED:
            writes.stop_trial(session, trial, State.PAUSED, reason)
        elif not leased and request is Request.RUN and trial.state is State.PAUSED:
            writes.move(session, trial, State.QUEUED)
        return Intent(
            request, reason, trial.pinned_workers, trial.generation, trial.number, trial.gpu_model, trial.rung
        )

    def _limit_reached(self, row: SweepRow, counts: dict[State, int]) -> str | None:
        if self._overtime:
            return self._time_is_up
        if self.created >= self._planned:
            return None
        if row.target_reached_by is not None:
            return f"trial {row.target_reached_by} reached the metric's target"
        if row.holds_trials_back:
            rest = f"{self._planned - self.created:,} of its {self._planned:,} trials"
            return f"only single trials were retried: retry the sweep to start the remaining {rest}"
        # Trials that still run may yet succeed, and then the sweep goes on.
        failures = counts.get(State.FAILED, 0) - row.excused_failures
        self._cannot_import &= failures > 0
        is_any_suspended = any(intent.rung for intent in self.intents.values())
        if failures <= 0 or counts.keys() & {State.COMPLETED, State.PRUNED} or is_any_suspended:
            return None
        if self._cannot_import:
            return "its entrypoint cannot be imported"
        if failures >= self.spec.max_failures:
            return f"{failures} trials failed and none succeeded (see `max_failures`)"
        return None

    def _update_state(self, session: Session, row: SweepRow) -> None:
        if row.state is State.PAUSED and row.request is Request.RUN:
            writes.move(session, row, State.QUEUED)
        if self.leases:
            if row.state is State.QUEUED:
                writes.move(session, row, State.RUNNING)
        elif self.suspended and (row.request is Request.CANCEL or not self.intents):
            return  # it ends once their processes are gone
        elif row.request is Request.CANCEL:
            writes.move(session, row, State.CANCELLED)
            row.reason = None
        elif (self._limit or self.created >= self._planned) and not self.intents:
            writes.end_sweep(session, row, self._limit)
        elif row.request is Request.PAUSE and row.state is not State.PAUSED:
            writes.move(session, row, State.PAUSED)


def _may_have_timed_out_while_suspended(lease: Lease) -> bool:
    """A program's own clocks run on while it is stopped."""
    ended = lease.ending if lease.pausing.was_suspended else None
    return bool(ended and ended.outcome is Outcome.FAILED and _TIMED_OUT.search((ended.error or "").rstrip()))
