"""Stores users' requests for the engine to carry out. Only `reopen` changes a state itself."""

import json
import secrets
from collections.abc import Sequence

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from tuner.artifacts.secrets import Sealed
from tuner.db import notifications
from tuner.db.reading import extensions, queries, warm_start
from tuner.db.tables import SweepRow, TrialRow
from tuner.errors import ConflictError, InputError, SpecError
from tuner.resources import Resources
from tuner.spec.loading import Loaded
from tuner.spec.sweep import MAX_TRIALS, SweepSpec, Workers
from tuner.states import EXTENDABLE, Request, State

_IMPLIED_BY_OBJECTIVES = {"optuna", "metric", "metrics", "constraints", "early_terminate"}
_VERBS = {Request.RUN: "resumed", Request.PAUSE: "paused", Request.CANCEL: "cancelled"}


def new_id() -> str:
    return secrets.token_hex(6)


def submit(
    session: Session,
    loaded: Loaded,
    idempotency_key: str | None = None,
    submitted_by: str | None = None,
    sealed: Sealed | None = None,
) -> SweepRow:
    spec = loaded.spec
    if idempotency_key and (
        earlier := session.scalar(select(SweepRow).where(SweepRow.idempotency_key == idempotency_key))
    ):
        if not _is_same(SweepSpec.model_validate(earlier.spec), spec):
            raise InputError(f"this Idempotency-Key was used for another sweep, {earlier.id}: send a new key")
        return earlier
    if not (spec.workers.states_gpus or loaded.imports_gpu_framework):
        spec.workers.gpus = 0
    check_fits(session, spec.workers)
    warm_results, warnings = warm_start.results(session, spec)
    row = SweepRow(
        id=new_id(),
        name=spec.name or spec.target or " ".join(spec.script_command)[:200],
        spec=spec.to_json(),
        code=spec.code,
        secrets=sealed,
        submitted_by=submitted_by,
        warnings=[*loaded.warnings, *warnings],
        warm_results=warm_results or None,
        planned_trials=spec.trial_count,
        allowed_trials=spec.run_cap or MAX_TRIALS,
        idempotency_key=idempotency_key,
    )
    if (engine := queries.engine(session)) and engine.ready:
        give_default_gpus(row, engine.capacities)
    session.add(row)
    session.flush()
    notifications.note_request(session)
    return row


def give_default_gpus(sweep: SweepRow, nodes: Sequence[Resources]) -> None:
    """A stored sweep lacks `workers.gpus` if it is to get a GPU, until the service's GPUs are known."""
    if "gpus" in (stated := sweep.spec.get("workers", {})):
        return
    shortage = Workers.model_validate(stated | {"gpus": 1}).capacity_error(nodes)
    sweep.spec = sweep.spec | {"workers": stated | {"gpus": 0 if shortage else 1}}
    if shortage and any(node.gpus for node in nodes):
        sweep.warnings = [*sweep.warnings, f"its trials get no GPU, since {shortage.message}"]


def _is_same(stored: SweepSpec, given: SweepSpec) -> bool:
    """A job that is retried may submit the same sweep from another machine."""
    ignored = {"origin", *(_IMPLIED_BY_OBJECTIVES - given.to_json().keys() if stored.optuna else ())}
    ignored |= {"metric"} if stored.metrics and "metrics" in ignored else set()
    one, other = ({k: v for k, v in spec.to_json().items() if k not in ignored} for spec in (stored, given))
    if not given.workers.states_gpus:
        one["workers"].pop("gpus", None)
    return json.dumps(one) == json.dumps(other)


def request_sweep(session: Session, sweep_id: str, request: Request) -> SweepRow:
    sweep = queries.sweep(session, sweep_id)
    _ask(session, sweep, sweep, request)
    return sweep


def stop(session: Session, sweep_id: str) -> SweepRow:
    """Let it start no new trial, until `extend` adds some."""
    sweep = queries.sweep(session, sweep_id)
    _check_unfinished(sweep, "stopped")
    plan_no_more(session, sweep)
    revise(session, sweep)
    return sweep


def plan_no_more(session: Session, sweep: SweepRow) -> None:
    sweep.planned_trials = sweep.allowed_trials = sum(queries.trial_counts(session, sweep.id).values())


def request_trial(session: Session, trial_id: str, request: Request) -> TrialRow:
    trial = queries.trial(session, trial_id)
    sweep = queries.sweep(session, trial.sweep_id)
    if request is Request.RUN and sweep.request is Request.PAUSE and trial.request is Request.RUN:
        _check_unfinished(trial, "resumed")
        raise ConflictError(f"the trial's whole sweep is paused: resume the sweep, {sweep.id}")
    _ask(session, trial, sweep, request)
    return trial


def pin(session: Session, trial_id: str, workers: int | None) -> TrialRow:
    """Pin a trial's number of workers. With None, the allocator chooses the number again."""
    trial = queries.trial(session, trial_id)
    sweep = queries.sweep(session, trial.sweep_id)
    if workers is not None:
        bounds = Workers.model_validate(sweep.spec["workers"])
        if not bounds.min <= workers <= bounds.max:
            raise InputError(
                f"workers must be from {bounds.min} to {bounds.max}, the sweep's workers.min and workers.max"
            )
        check_fits(session, bounds, workers)
    _check_unfinished(trial, "resized")
    if workers and workers > 1 and not trial.step and queries.has_trial_without_steps(session, sweep.id):
        raise ConflictError(
            f"{_name(trial)} has no `trial.steps` loop that has begun, so it cannot be resized"
        )
    trial.pinned_workers = workers
    revise(session, sweep)
    return trial


def extend(session: Session, sweep_id: str, trials: int, seconds: float, code: str | None = None) -> str:
    """Add trials or time, and say what will run. New trials run `code`, if it is given.

    An ended sweep is queued immediately, so that a following `wait` does not return early.
    """
    sweep = queries.sweep(session, sweep_id)
    plan = extensions.plan(session, sweep, trials, seconds)
    check_fits(session, Workers.model_validate(sweep.spec["workers"]))
    sweep.planned_trials, sweep.allowed_trials = plan.planned_trials, plan.allowed_trials
    sweep.target_reached_by, sweep.only_retries = None, False
    sweep.extra_seconds += plan.added_seconds
    sweep.code = code or sweep.code
    reopen(session, sweep)
    return plan.effect


def reopen(session: Session, sweep: SweepRow) -> None:
    """Queue the sweep again if it has ended. Its earlier failures no longer count towards `max_failures`."""
    sweep.excused_failures = queries.trial_counts(session, sweep.id).get(State.FAILED, 0)
    revise(session, sweep)
    reopened = update(SweepRow).where(SweepRow.id == sweep.id, SweepRow.state.in_(EXTENDABLE))
    session.execute(
        reopened.values(state=State.QUEUED, request=Request.RUN, ended_at=None, error=None, reason=None)
    )


def delete(session: Session, sweep_id: str) -> tuple[Sequence[str], list[str]]:
    """Delete an ended sweep.

    Return its trials' ids, and the digests of its uploads that no other sweep uses.
    """
    sweep = queries.sweep(session, sweep_id)
    if not sweep.state.ended:
        raise ConflictError(f"{_name(sweep)} is {sweep.state}: cancel it before deleting it")
    trial_ids = session.scalars(select(TrialRow.id).where(TrialRow.sweep_id == sweep_id)).all()
    codes = queries.codes(session, sweep_id)
    session.delete(sweep)
    for column in (SweepRow.code, TrialRow.code):
        codes -= set(session.scalars(select(column).where(column.in_(codes)).distinct()) if codes else ())
    return trial_ids, sorted(codes)


def _ask(session: Session, row: SweepRow | TrialRow, sweep: SweepRow, request: Request) -> None:
    if request is Request.CANCEL and row.state is State.CANCELLED:
        return
    _check_unfinished(row, _VERBS[request])
    if Request.CANCEL in (row.request, sweep.request) and request is not Request.CANCEL:
        raise ConflictError(f"{_name(row)} is being cancelled, so it cannot be {_VERBS[request]}")
    row.request = request
    revise(session, sweep)


def _check_unfinished(row: SweepRow | TrialRow, verb: str) -> None:
    if row.state.ended:
        raise ConflictError(f"{_name(row)} has ended ({row.state}), so it cannot be {verb}")


def _name(row: SweepRow | TrialRow) -> str:
    return f"{'sweep' if isinstance(row, SweepRow) else 'trial'} {row.id}"


def revise(session: Session, sweep: SweepRow) -> None:
    session.execute(update(SweepRow).where(SweepRow.id == sweep.id).values(revision=SweepRow.revision + 1))
    notifications.note_request(session)


def check_fits(session: Session, bounds: Workers, workers: int | None = None) -> None:
    engine = queries.engine(session)
    if not engine or engine.can_grow:
        return
    mistake = bounds.capacity_error(engine.capacities, workers, gpus_known=engine.ready)
    if mistake := mistake or (bounds.memory_error(engine.memory, workers) if engine.memory else None):
        raise SpecError([mistake])
