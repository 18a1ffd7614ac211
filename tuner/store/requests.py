"""What users want, as the API writes it. Nothing here changes a state: the engine does that."""

import json
import secrets
from collections.abc import Sequence

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from tuner.errors import ConflictError, InputError, SpecError
from tuner.spec import space
from tuner.spec.loading import Loaded
from tuner.spec.sweep import Workers
from tuner.states import Request, State
from tuner.store import queries
from tuner.store.tables import SweepRow, TrialRow

_VERBS = {Request.RUN: "resumed", Request.PAUSE: "paused", Request.CANCEL: "cancelled"}


def new_id() -> str:
    return secrets.token_hex(6)


def submit(session: Session, loaded: Loaded, idempotency_key: str | None = None) -> SweepRow:
    spec = loaded.spec
    if idempotency_key and (
        earlier := session.scalar(select(SweepRow).where(SweepRow.idempotency_key == idempotency_key))
    ):
        if json.dumps(earlier.spec) != json.dumps(spec.to_json()):
            raise InputError(f"this Idempotency-Key was used for another sweep, {earlier.id}: send a new key")
        return earlier
    _check_fits(session, spec.workers)
    row = SweepRow(
        id=new_id(),
        name=spec.name or spec.entrypoint,
        spec=spec.to_json(),
        warnings=loaded.warnings,
        planned_trials=space.trial_count(spec),
        idempotency_key=idempotency_key,
    )
    session.add(row)
    session.flush()
    return row


def ask_sweep(session: Session, sweep_id: str, request: Request) -> SweepRow:
    sweep = queries.sweep(session, sweep_id)
    _ask(session, sweep, sweep, request)
    return sweep


def ask_trial(session: Session, trial_id: str, request: Request) -> TrialRow:
    trial = queries.trial(session, trial_id)
    sweep = queries.sweep(session, trial.sweep_id)
    if request is Request.RUN and sweep.request is Request.PAUSE and trial.request is Request.RUN:
        _check_unfinished(trial, "resumed")
        raise ConflictError(f"the trial's whole sweep is paused: resume the sweep, {sweep.id}")
    _ask(session, trial, sweep, request)
    return trial


def pin(session: Session, trial_id: str, workers: int | None) -> TrialRow:
    """Fix a trial's size, or with None hand it back to the allocator."""
    trial = queries.trial(session, trial_id)
    sweep = queries.sweep(session, trial.sweep_id)
    if workers is not None:
        bounds = Workers.model_validate(sweep.spec["workers"])
        if not bounds.min <= workers <= bounds.max:
            raise InputError(
                f"workers must be from {bounds.min} to {bounds.max}, the sweep's workers.min and workers.max"
            )
        _check_fits(session, bounds, workers)
    _check_unfinished(trial, "resized")
    trial.pinned_workers = workers
    _revise(session, sweep)
    return trial


def delete(session: Session, sweep_id: str) -> Sequence[str]:
    """Remove a sweep that has ended, and all its rows. Returns its trials' ids."""
    sweep = queries.sweep(session, sweep_id)
    if not sweep.state.ended:
        raise ConflictError(f"{_name(sweep)} is {sweep.state}: cancel it before deleting it")
    trial_ids = session.scalars(select(TrialRow.id).where(TrialRow.sweep_id == sweep_id)).all()
    session.delete(sweep)
    return trial_ids


def _ask(session: Session, row: SweepRow | TrialRow, sweep: SweepRow, request: Request) -> None:
    if request is Request.CANCEL and row.state is State.CANCELLED:
        return
    _check_unfinished(row, _VERBS[request])
    if Request.CANCEL in (row.request, sweep.request) and request is not Request.CANCEL:
        raise ConflictError(f"{_name(row)} is being cancelled, so it cannot be {_VERBS[request]}")
    row.request = request
    _revise(session, sweep)


def _check_unfinished(row: SweepRow | TrialRow, verb: str) -> None:
    if row.state.ended:
        raise ConflictError(f"{_name(row)} has ended ({row.state}), so it cannot be {verb}")


def _name(row: SweepRow | TrialRow) -> str:
    return f"{'sweep' if isinstance(row, SweepRow) else 'trial'} {row.id}"


def _revise(session: Session, sweep: SweepRow) -> None:
    session.execute(update(SweepRow).where(SweepRow.id == sweep.id).values(revision=SweepRow.revision + 1))


def _check_fits(session: Session, bounds: Workers, workers: int | None = None) -> None:
    engine = queries.engine(session)
    if engine and (mistake := bounds.shortage(engine.slots, engine.gpus, workers)):
        raise SpecError([mistake])
