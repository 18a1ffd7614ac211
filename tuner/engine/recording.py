"""Writes what a trial's director reports into SQL."""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from tuner.engine.lease import Lease
from tuner.engine.messages import Entry, Started
from tuner.metrics import display
from tuner.spec.sweep import SweepSpec
from tuner.states import State
from tuner.store import ledger, queries, replays
from tuner.store.tables import TrialRow
from tuner.training.crew import Resized
from tuner.training.protocol import (
    Conditions,
    Ended,
    LoopEnded,
    Outcome,
    Output,
    Progress,
    Reported,
    Saved,
    Stored,
)

# A trial that loses a worker this often without getting as far as a checkpoint never will.
MOST_LOSSES = 3


def record(
    session: Session, trial: TrialRow, spec: SweepSpec, lease: Lease, entries: Sequence[Entry]
) -> None:
    for entry in entries:
        match entry:
            case Started(workers):
                ledger.start_trial(session, trial, workers, lease.terms.reason)
            case Progress(step):
                trial.step = step
            case Output(text):
                ledger.add_output(session, trial, text)
            case Reported(index, step, metrics):
                ledger.add_report(session, trial, index, step, metrics, spec.metric)
            case Saved(checkpoint):
                trial.checkpoint, trial.losses = checkpoint, 0
            case Stored(name, size):
                trial.files = trial.files | {name: size}
            case Conditions(values):
                if changed := replays.changed_conditions(trial.conditions, values):
                    reason = f"since the trial began, {changed}, which may change its result"
                    ledger.add_event(session, trial, "conditions_changed", reason)
                trial.conditions = trial.conditions or values
            case LoopEnded():
                trial.workers = 1
            case Resized():
                trial.workers = entry.workers
                ledger.add_event(
                    session,
                    trial,
                    "resized",
                    f"{entry.before} -> {entry.workers}: {entry.cause.reason}",
                    step=entry.step,
                    stall_seconds=entry.stall_seconds,
                    tune_iteration=entry.cause.tune_iteration,
                )


def record_end(session: Session, trial: TrialRow, spec: SweepSpec, lease: Lease, ended: Ended) -> None:
    if ended.step is not None:
        trial.step = ended.step
    if ended.checkpoint:
        trial.checkpoint, trial.losses = ended.checkpoint, 0
    trial.digest = ended.digest
    if ended.outcome is Outcome.LOST:
        trial.losses += 1
        if trial.losses < MOST_LOSSES:
            reason = f"{ended.error}; the trial goes on from its last checkpoint"
            ledger.stop_trial(session, trial, State.QUEUED, reason)
            return
        ended = Ended(
            Outcome.FAILED, error=f"{ended.error} ({MOST_LOSSES} times, with no checkpoint between)"
        )
    trial.error = ended.error
    ledger.stop_trial(session, trial, State(ended.outcome), _reason(session, trial, spec, lease, ended))
    if trial.state.ended and replays.is_rerun(trial):
        replays.conclude(session, trial)


def _reason(session: Session, trial: TrialRow, spec: SweepSpec, lease: Lease, ended: Ended) -> str:
    if ended.error:
        # A traceback's frames are indented, and its last unindented lines say what was raised.
        lines = ended.error.splitlines()
        frames_end = max((i + 1 for i, line in enumerate(lines) if line.startswith('  File "')), default=0)
        return next((line for line in lines[frames_end:] if line[:1].strip()), lines[-1])[:500]
    if ended.outcome is Outcome.PRUNED and spec.metric and spec.early_terminate:
        verdict = queries.trial_verdicts(session, trial.id)[-1]
        if verdict.value is None:
            return f"{spec.metric.name} was NaN at report {verdict.rung}"
        return (
            f"{spec.metric.name} {display(verdict.value)} at report {verdict.rung} "
            f"is outside the best 1/{spec.early_terminate.eta:g} so far"
        )
    return "the function returned" if ended.outcome is Outcome.COMPLETED else lease.latest.reason
