"""Reads from SQL what a Tune experiment or a trial needs in order to start."""

import math
from collections.abc import Collection
from dataclasses import replace

from sqlalchemy.orm import Session

from tuner.artifacts import layout
from tuner.db import lineage, queries, replays
from tuner.db.tables import TrialRow
from tuner.engine.controller.lease import Judged, Start
from tuner.engine.controller.sweep_state import SweepState
from tuner.engine.messages import History, Observation, RungValue
from tuner.runtime.protocol import Job
from tuner.spec import sampling
from tuner.spec.sweep import SweepSpec


def history(session: Session, sweep: SweepState) -> History:
    trials = [] if sweep.spec.grid else observations(session, sweep.id, None)
    return History(sweep.id, sweep.spec, sweep.created, trials, rung_values(session, sweep.id))


def rung_values(session: Session, sweep_id: str) -> list[RungValue]:
    verdicts = queries.sweep_verdicts(session, sweep_id)
    return [RungValue(v.trial_id, v.rung, v.value) for v in verdicts if v.value is not None]


def observations(session: Session, sweep_id: str, numbers: Collection[int] | None) -> list[Observation]:
    trials = queries.numbered_trials(session, sweep_id, numbers)
    return [Observation(t.number, t.params, t.state, t.score, t.reports) for t in trials]


def start(session: Session, spec: SweepSpec, trial: TrialRow, nccl: bool, is_new: bool) -> Start:
    """The paths in its launch are keys in the storage. The worker turns them into local paths."""
    sealed = queries.sweep(session, trial.sweep_id).secrets if spec.secrets else None
    launch = spec.launch(_job(spec, trial, nccl), layout.working_directory(trial.sweep_id))
    launch = replace(launch, archive=layout.code(spec.code) if spec.code else None, sealed_secrets=sealed)
    verdicts = {
        each.rung: Judged(each.rung, math.nan if each.value is None else each.value, each.pruned)
        for each in ([] if is_new else queries.trial_verdicts(session, trial.id))
    }
    return Start(
        trial.id, launch, trial.step, trial.score, trial.seconds, trial.reports, verdicts, trial.is_rerun
    )


def _job(spec: SweepSpec, trial: TrialRow, nccl: bool) -> Job:
    generations = spec.pbt.generations if spec.pbt else ()
    if trial.is_rerun:
        generations = [stretch["generation"] for stretch in replays.original_lineage(trial)[1:]]
    return Job(
        trial.lineage[-1]["trial"] if trial.lineage else trial.number,
        sampling.trial_seed(spec, trial.lineage[0]["trial"]) if trial.lineage else trial.seed,
        trial.params,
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
    )
