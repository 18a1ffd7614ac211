"""Queues failed trials again, under their own numbers."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from tuner.db.reading import queries
from tuner.db.tables import SweepRow, TrialRow
from tuner.db.writing import exactness, requests, results, writes
from tuner.errors import ConflictError
from tuner.runtime.launch import NUMERICS
from tuner.spec import durations
from tuner.spec.sweep import SweepSpec
from tuner.states import Request, State


def of_sweep(session: Session, sweep_id: str, code: str | None) -> SweepRow:
    """The sweep then goes on with the trials that it has yet to create. They also run `code`."""
    sweep = queries.sweep(session, sweep_id)
    failed = select(TrialRow).where(TrialRow.sweep_id == sweep_id, TrialRow.state == State.FAILED)
    if not (trials := session.scalars(failed).all()) and not sweep.holds_trials_back:
        raise ConflictError(f"sweep {sweep_id} has no failed trial to retry")
    _retry(session, sweep, trials, code)
    sweep.code, sweep.only_retries = code or sweep.code, False
    return sweep


def of_trial(session: Session, trial_id: str, code: str | None) -> TrialRow:
    trial = queries.trial(session, trial_id)
    if trial.state is not State.FAILED:
        raise ConflictError(f"trial {trial_id} is {trial.state}: only a failed trial can be retried")
    sweep = queries.sweep(session, trial.sweep_id)
    had_ended = sweep.state.ended
    _retry(session, sweep, [trial], code)
    if had_ended:  # only this trial is to run
        sweep.only_retries = sweep.planned_trials > sum(queries.trial_counts(session, sweep.id).values())
    return trial


def _retry(session: Session, sweep: SweepRow, trials: Sequence[TrialRow], code: str | None) -> None:
    spec = SweepSpec.model_validate(sweep.spec)
    if sweep.request is Request.CANCEL and not sweep.state.ended:
        raise ConflictError(f"sweep {sweep.id} is being cancelled: retry once it has ended")
    if sweep.time_budget and sweep.seconds >= sweep.time_budget:
        spent = f"has spent its time budget of {durations.display(sweep.time_budget)}"
        raise ConflictError(f"sweep {sweep.id} {spent}: first add time with `tuner extend`")
    if any(trial.is_rerun for trial in trials):
        raise ConflictError(f"sweep {sweep.id} is a replay: replay the original again")
    requests.check_fits(session, spec.workers)
    if sweep.state is State.CANCELLED:  # the trials that it had not created were cancelled with it
        requests.plan_no_more(session, sweep)
    for trial in trials:
        has_new_code = code not in (None, trial.code)
        if has_new_code or not writes.resumes(session, trial):
            _forget_progress(session, trial, spec)
        trial.code, trial.state, trial.request = code or trial.code, State.QUEUED, Request.RUN
        trial.error = trial.ended_at = None
        trial.retries = trial.losses = 0
        trial.seconds = 0  # for `trial_timeout`
        how = "with new code, from the beginning" if has_new_code else writes.where_it_resumes(session, trial)
        writes.add_event(session, trial, "retried", f"on request, {how}", code=trial.code)
    requests.reopen(session, sweep)


def _forget_progress(session: Session, trial: TrialRow, spec: SweepSpec) -> None:
    results.discard(session, trial)
    trial.checkpoint = trial.forked_from = trial.gpu_model = trial.generation = None
    trial.step, trial.numerics, trial.conditions, trial.lineage, trial.inherited = 0, NUMERICS, {}, [], False
    exactness.note_created(session, trial, spec)
