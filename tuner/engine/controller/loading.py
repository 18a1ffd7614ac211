"""Reads from SQL what a sweep, a Tune experiment or a trial needs in order to start."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from tuner.allocation import peaks
from tuner.artifacts import layout
from tuner.db.derived import replays
from tuner.db.reading import queries
from tuner.db.tables import ReportRow, TrialRow
from tuner.db.writing import lineage, results
from tuner.engine.controller.lease import Start
from tuner.engine.controller.sweep_state import SweepState
from tuner.engine.messages import History, Observation, RungScore
from tuner.metrics import decode
from tuner.reporting.reports import SWEEP_VARIABLE
from tuner.runtime.launch import Job
from tuner.spec import sampling
from tuner.spec.sweep import SweepSpec
from tuner.states import State
from tuner.suggesting.answers import Proposal
from tuner.suggesting.frozen_trials import StoredTrial


def sweep(session: Session, sweep_id: str) -> SweepState:
    loaded = SweepState(queries.sweep(session, sweep_id))
    latest = (
        select(TrialRow.id, TrialRow.state, TrialRow.peak_memory)
        .where(TrialRow.sweep_id == sweep_id, TrialRow.peak_memory.is_not(None))
        .order_by(TrialRow.number.desc())
        .limit(2 * peaks.TRIALS_REMEMBERED)
    )
    for trial_id, state, peak in reversed(session.execute(latest).all()):
        loaded.peaks.note({trial_id: peak or 0})
        if state.ended:
            loaded.peaks.note_end(trial_id, has_failed=state is State.FAILED)
    return loaded


def history(session: Session, sweep: SweepState) -> History:
    spec = sweep.spec
    trials = [] if spec.grid else observations(session, sweep, None)
    stored = queries.sweep(session, sweep.id).warm_results if sweep.is_warm else None
    warm = [_warm_result(spec, number, each) for number, each in enumerate(stored or (), -len(stored or ()))]
    return History(sweep.id, spec, sweep.created, trials, warm)


def observations(session: Session, sweep: SweepState, numbers: Collection[int] | None) -> list[Observation]:
    spec, found = sweep.spec, []
    for row in queries.results(session, sweep.id, numbers):
        number, params, state, score, reports, metrics, others, best_step, proposal, distributions = row
        scores = tuple(
            each.score(float((others or {}).get(each.name, math.nan))) for each in spec.objectives[1:]
        )
        excess, rungs, latest = results.excess(metrics, spec.bounds), _rungs(sweep, number), None
        if spec.metric and best_step is not None:
            latest = spec.metric.score(float(metrics.get(spec.metric.name, math.nan)))
        seen = Observation(number, params, state, score, reports, scores, excess, rungs, latest)
        found.append(
            _with_answers(spec, seen, distributions, proposal) if distributions or proposal else seen
        )
    return found


def _rungs(sweep: SweepState, number: int) -> tuple[RungScore, ...]:
    if not sweep.rungs or not (metric := sweep.spec.metric):
        return ()
    return tuple(
        RungScore(r.rung, None if math.isnan(r.value) else metric.score(r.value), r.is_feasible, r.missed)
        for r in sweep.rungs.of(number).values()
    )


def _warm_result(spec: SweepSpec, number: int, stored: dict[str, Any]) -> Observation:
    values, state = stored["metrics"], State(stored["state"])
    score, *others = (metric.score(float(values[metric.name])) for metric in spec.objectives)
    excess = results.excess(values, spec.bounds) or 0
    seen = Observation(number, stored["params"], state, score, stored["reports"], tuple(others), excess)
    return _with_answers(spec, seen, stored.get("distributions"), None)


def _with_answers(
    spec: SweepSpec, trial: Observation, distributions: dict[str, Any] | None, proposal: dict[str, Any] | None
) -> Observation:
    answers = spec.space.asked(trial.params)
    asked = {name: (value, (distributions or {}).get(name)) for name, value in answers.items()}
    return replace(
        trial, params=spec.space.stated(trial.params), asked=asked, proposal=Proposal(**proposal or {})
    )


def other_trials(session: Session, sweep: SweepState, own: str | None) -> list[StoredTrial]:
    """For an objective's `trial.study`: the earlier ones that its study has sent, and the sweep's."""
    spec, found = sweep.spec, []
    stored = queries.sweep(session, sweep.id).warm_results if sweep.is_warm else None
    for each in (each for each in stored or () if "number" in each):
        ranges = {name: of_range for name, of_range in each["distributions"].items() if of_range}
        found.append(
            StoredTrial(
                each["number"], State(each["state"]), each["params"], ranges, decode(each["metrics"]), {}
            )
        )
    for trial in (each for each in queries.numbered_trials(session, sweep.id, None) if each.id != own):
        number = spec.study.facts_for(trial.number).number if spec.study else trial.number
        values = decode(trial.metrics | (trial.other_values or {}))
        values |= {spec.metric.name: trial.value} if spec.metric and trial.value is not None else {}
        found.append(
            StoredTrial(
                number, trial.state, trial.params, trial.distributions or {}, values, trial.attributes or {}
            )
        )
    return found


def start(session: Session, spec: SweepSpec, trial: TrialRow, nccl: bool, is_new: bool) -> Start:
    """The paths in its launch are keys in the storage. The worker turns them into local paths."""
    sealed = queries.sweep(session, trial.sweep_id).secrets if spec.secrets else None
    code = trial.code or spec.code
    job = _job(spec, trial, nccl)
    if spec.resumable and not is_new and not trial.checkpoint:  # a checkpoint has the reporter's own state
        job = _with_earlier_reports(session, job, trial)
    launch = spec.launch(job, layout.working_directory(trial.sweep_id, code, spec.code))
    launch = replace(
        launch,
        archive=layout.code(code) if code else None,
        sealed_secrets=sealed,
        env=launch.env | {SWEEP_VARIABLE: trial.sweep_id},
    )
    return Start(
        trial.id,
        launch,
        trial.step,
        trial.score,
        trial.seconds,
        trial.reports,
        trial.is_rerun,
        trial.number,
    )


def _with_earlier_reports(session: Session, job: Job, trial: TrialRow) -> Job:
    stored = select(ReportRow.step, ReportRow.metrics).where(ReportRow.trial_id == trial.id)
    rows = session.execute(stored.order_by(ReportRow.number)).all()
    passed = (
        each.rung for each in queries.trial_verdicts(session, trial.id) if not (each.pruned or each.waits)
    )
    return replace(
        job,
        earlier_reports=tuple(decode(row.metrics) for row in rows),
        earlier_steps=tuple(row.step for row in rows),
        earlier_value=trial.value,
        passed_rung=max(passed, default=0),
    )


def _job(spec: SweepSpec, trial: TrialRow, nccl: bool) -> Job:
    generations = spec.pbt.generations if spec.pbt else ()
    if trial.is_rerun:
        generations = [stretch["generation"] for stretch in replays.original_lineage(trial)[1:]]
    number = trial.forked_from["number"] if trial.forked_from else trial.number
    return Job(
        trial.lineage[-1]["trial"] if trial.lineage else number,
        sampling.trial_seed(spec, trial.lineage[0]["trial"]) if trial.lineage else trial.seed,
        spec.space.stated(trial.params),
        spec.shards,
        threads=spec.workers.cpus,
        device=spec.workers.device,
        nccl=nccl and spec.workers.gpus > 0,
        deterministic=spec.deterministic,
        methods=spec.methods(trial.params),
        metric=spec.metric.name if spec.metric else None,
        pattern=spec.metric.pattern if spec.metric else None,
        rungs=spec.rungs,
        generations=generations,
        folder=layout.trial_folder(trial.id),
        checkpoint=trial.checkpoint,
        inherited_at=lineage.first_own_report(trial) if trial.inherited else None,
        numerics=trial.numerics,
        repeat=trial.repeat,
        bounds=spec.bounds,
        rungs_if_asked=if_asked.rungs if (if_asked := spec.stopping_if_asked) else (),
        has_auto_rungs=spec.stops_by_auto or bool(if_asked),
        waits_at_rungs=spec.waits_at_rungs or bool(if_asked),
        is_fork=trial.forked_from is not None,
        answers=sampling.answers(spec, trial.number, trial.params, Proposal(**trial.proposal or {})),
        study=spec.study.facts_for(trial.number) if spec.study else None,
    )
