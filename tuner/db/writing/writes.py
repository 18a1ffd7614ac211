"""The engine's writes. Every change of a sweep's or a trial's state goes through `move`."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from sqlalchemy import Update, bindparam, delete, or_, select, update
from sqlalchemy.orm import Session
from sqlalchemy.orm.attributes import set_committed_value

from tuner.artifacts.layout import checkpoint_step
from tuner.db import notifications
from tuner.db.reading import queries
from tuner.db.tables import EventRow, LogRow, SweepRow, TrialRow, VerdictRow, now
from tuner.db.writing import results
from tuner.db.writing.requests import new_id
from tuner.errors import ConflictError
from tuner.forking.long_logs import END_LENGTH, START_LENGTH
from tuner.runtime.protocol import MAX_LOG_LENGTH
from tuner.states import State, sources

MAX_WARNINGS, MAX_WARNING_LENGTH = 50, 500
_MORE_WARNINGS = "there were more warnings, which are left out"
_MIDDLE_OF_LOG = f"\n[the middle is left out, since the log is over {MAX_LOG_LENGTH:,} characters long]\n"

_DROP_VERDICTS = (
    delete(VerdictRow)
    .where(VerdictRow.trial_id == bindparam("trial"), VerdictRow.rung >= bindparam("first"))
    .execution_options(synchronize_session=False)
)
_SET_STEP = update(TrialRow).where(TrialRow.id == bindparam("trial")).values(step=bindparam("steps"))


def move(session: Session, row: SweepRow | TrialRow, state: State) -> None:
    """Change a state, if the table of moves allows it from whatever the database holds now."""
    values: dict[str, Any] = {"state": state}
    if state is State.RUNNING and row.started_at is None:
        values["started_at"] = now()
    if state.ended:
        values["ended_at"] = now()
    if not session.connection().execute(_move_to(type(row), state), values | {"row": row.id}).rowcount:
        session.refresh(row, ["state"])
        raise ConflictError(f"{row.id} is {row.state}, and cannot become {state}")
    for name, value in values.items():
        set_committed_value(row, name, value)
    if state.ended:
        notifications.note_end(session, row.id)


@cache
def _move_to(table: type[SweepRow | TrialRow], state: State) -> Update:
    """Built once, because building a statement takes longer than running it."""
    return update(table).where(table.id == bindparam("row"), or_(*(table.state == s for s in sources(state))))


def add_trial(
    session: Session,
    sweep_id: str,
    number: int,
    seed: int,
    params: dict[str, Any],
    numerics: int,
    **columns: Any,
) -> TrialRow:
    columns = {"id": new_id(), "feasible": True} | columns
    row = TrialRow(sweep_id=sweep_id, number=number, seed=seed, params=params, numerics=numerics, **columns)
    session.add(row)
    session.flush()
    return row


def add_event(session: Session, trial: TrialRow, kind: str, reason: str, **details: Any) -> None:
    step = details.pop("step", trial.step)
    session.add(
        EventRow(
            sweep_id=trial.sweep_id,
            trial_id=trial.id,
            type=kind,
            step=step,
            workers=trial.workers,
            reason=reason,
            details=details,
        )
    )


def add_warning(session: Session, sweep_id: str, text: str) -> None:
    """A warning that the sweep has already is dropped."""
    sweep, text = (
        queries.sweep(session, sweep_id),
        text[:MAX_WARNING_LENGTH].encode(errors="replace").decode(),
    )
    if text not in sweep.warnings and _MORE_WARNINGS not in sweep.warnings:
        sweep.warnings = [*sweep.warnings, text if len(sweep.warnings) < MAX_WARNINGS - 1 else _MORE_WARNINGS]


def start_trial(
    session: Session, trial: TrialRow, workers: int, reason: str, cluster_slots: int | None = None
) -> None:
    """Mark a stored trial as running, from where it was or else from the beginning."""
    kind = "started" if trial.started_at is None else "resumed" if trial.checkpoint else "restarted"
    goes_on = resumes(session, trial)
    if trial.started_at and not goes_on:
        results.discard(session, trial)
    trial.rung = trial.reason = trial.digest = None
    move(session, trial, State.RUNNING)
    trial.workers = workers
    if trial.checkpoint or not goes_on:
        trial.step = checkpoint_step(trial.checkpoint)
    add_event(session, trial, kind, reason, cluster_slots=cluster_slots, seconds_before=trial.seconds)


def resume_in_place(session: Session, trial: TrialRow, workers: int, reason: str, cluster_slots: int) -> None:
    trial.rung = trial.reason = None
    move(session, trial, State.RUNNING)
    trial.workers = workers
    add_event(session, trial, "resumed", reason, cluster_slots=cluster_slots, seconds_before=trial.seconds)


def note_no_longer_in_place(session: Session, trial: TrialRow, cause: str) -> None:
    """The processes of a trial that was suspended in place are gone."""
    trial.slots = 0
    add_event(session, trial, "interrupted", f"{cause}; {how_it_goes_on(session, trial)}")


def resumes(session: Session, trial: TrialRow) -> bool:
    """Whether its next run finds its reports and its folder. A trial that has run has `conditions`."""
    if trial.checkpoint or not trial.conditions:
        return bool(trial.checkpoint)
    return bool(queries.sweep(session, trial.sweep_id).spec.get("resumable"))


def where_it_resumes(session: Session, trial: TrialRow) -> str:
    if trial.checkpoint:
        return f"from its last checkpoint, at step {checkpoint_step(trial.checkpoint)}"
    if resumes(session, trial):
        return "with its folder and its reports as it left them"
    return "from the beginning, since it has no checkpoint"


def how_it_goes_on(session: Session, trial: TrialRow) -> str:
    return f"the trial goes on {where_it_resumes(session, trial)}"


def stop_trial(
    session: Session,
    trial: TrialRow,
    state: State,
    reason: str,
    requeued: str = "interrupted",
    **details: Any,
) -> None:
    """The trial has no workers from now on. `requeued` is the event for one that goes back to the queue."""
    trial.workers = trial.slots = 0
    if state.ended:
        trial.rung = trial.reason = None
    if trial.state is not state:
        move(session, trial, state)
        add_event(session, trial, requeued if state is State.QUEUED else state.value, reason, **details)


def set_step(session: Session, trial_id: str, step: int) -> None:
    """The commonest write by far, so no row is loaded for it."""
    session.connection().execute(_SET_STEP, {"trial": trial_id, "steps": step})


def add_verdict(
    session: Session, trial_id: str, rung: int, value: float, pruned: bool, **columns: bool
) -> None:
    number = None if math.isnan(value) else value
    session.add(VerdictRow(trial_id=trial_id, rung=rung, value=number, pruned=pruned, **columns))


def prune_suspended(session: Session, trial: TrialRow, reason: str) -> None:
    its_verdict = (VerdictRow.trial_id == trial.id) & (VerdictRow.rung == trial.rung)
    session.execute(update(VerdictRow).where(its_verdict).values(pruned=True, waits=False))
    stop_trial(session, trial, State.PRUNED, reason)


def drop_verdicts(session: Session, trial_id: str, first_rung: int) -> None:
    session.execute(_DROP_VERDICTS, {"trial": trial_id, "first": first_rung})


def add_output(session: Session, trial: TrialRow, text: str) -> None:
    trial.log_length += len(text)
    session.add(LogRow(trial_id=trial.id, text=text))
    if trial.log_length > MAX_LOG_LENGTH:
        _drop_middle_of_log(session, trial)


def _drop_middle_of_log(session: Session, trial: TrialRow) -> None:
    """The note goes into the row where the end begins, so a reader whose cursor was in the middle gets it."""
    is_its = LogRow.trial_id == trial.id
    newest_first = select(LogRow.serial, LogRow.text).where(is_its).order_by(LogRow.serial.desc())
    start, end_start = trial.log_length, trial.log_length - END_LENGTH
    cut: dict[int, str] = {}  # what is left of the middle's first row and of its last
    with session.execute(newest_first.execution_options(yield_per=500)) as rows:
        for serial, text in rows:
            start -= len(text)
            if start <= end_start and not cut:
                cut[serial] = _MIDDLE_OF_LOG + text[end_start - start :]
            if start < START_LENGTH:
                cut[serial] = text[: START_LENGTH - start] + cut.get(serial, "")
                break
    session.execute(delete(LogRow).where(is_its, LogRow.serial > min(cut), LogRow.serial < max(cut)))
    for serial, text in cut.items():
        session.execute(update(LogRow).where(LogRow.serial == serial).values(text=text))
    trial.log_length = START_LENGTH + len(_MIDDLE_OF_LOG) + END_LENGTH


def end_sweep(session: Session, sweep: SweepRow, limit: str | None = None) -> None:
    """All its trials have ended. The sweep has failed if some failed and none succeeded."""
    sweep.reason = limit
    counts = queries.trial_counts(session, sweep.id)
    cut_short = limit and State.CANCELLED in counts
    if State.FAILED not in counts or State.COMPLETED in counts or State.PRUNED in counts or cut_short:
        move(session, sweep, State.COMPLETED)
        return
    (first,) = queries.trials(session, sweep.id, queries.Window(1), [State.FAILED]).rows
    move(session, sweep, State.FAILED)
    sweep.error = f"no trial succeeded. Trial {first.number} failed with:\n{first.error}"


def fail_sweep(session: Session, sweep_id: str, error: str) -> None:
    sweep = queries.sweep(session, sweep_id)
    for trial in queries.unfinished_trials(session, sweep_id):
        stop_trial(session, trial, State.CANCELLED, "its sweep failed")
    move(session, sweep, State.FAILED)
    sweep.error, sweep.reason = error, None


def requeue_abandoned(session: Session) -> Sequence[TrialRow]:
    """Queue again the trials that an earlier engine was running or had suspended, and return them."""
    trials = session.scalars(
        select(TrialRow).where((TrialRow.state == State.RUNNING) | (TrialRow.slots > 0))
    ).all()
    for trial in trials:
        state = State.QUEUED if trial.state is State.RUNNING else trial.state
        reason = f"the service stopped; {how_it_goes_on(session, trial)}"
        stop_trial(session, trial, state, reason)
    for trial in (suspended := suspended_in_place(session)):
        note_no_longer_in_place(session, trial, "the service stopped while the trial was suspended")
    return [*trials, *(trial for trial in suspended if trial not in trials)]


def suspended_in_place(session: Session) -> list[TrialRow]:
    """Those whose last event of that kind is followed by no start and no interruption."""
    waits = TrialRow.state.in_([State.QUEUED, State.PAUSED])
    events = select(TrialRow, EventRow.type, EventRow.details).join(
        EventRow, EventRow.trial_id == TrialRow.id
    )
    in_place: dict[TrialRow, bool] = {}
    for trial, kind, details in session.execute(events.where(waits).order_by(EventRow.id)):
        if "in_place" in details or kind in ("resumed", "restarted", "interrupted"):
            in_place[trial] = "in_place" in details
    return [trial for trial in in_place if in_place[trial]]
