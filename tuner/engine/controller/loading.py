"""What is read from SQL for an experiment or a trial to go on from."""

from collections.abc import Collection, Sequence

from sqlalchemy.orm import Session

from tuner.artifacts import layout
from tuner.db import lineage, queries, replays
from tuner.db.tables import TrialRow
from tuner.engine.messages import Generation, History, Judged, Observation
from tuner.runtime.protocol import Job, Launch
from tuner.spec import sampling
from tuner.spec.sweep import SweepSpec


def history(session: Session, sweep_id: str, spec: SweepSpec) -> History:
    verdicts = queries.sweep_verdicts(session, sweep_id)
    judged = [Judged(v.trial_id, v.rung, v.value) for v in verdicts if v.value is not None]
    created = sum(queries.trial_counts(session, sweep_id).values())
    return History(sweep_id, spec, created, [] if spec.grid else observations(session, sweep_id), judged)


def observations(
    session: Session, sweep_id: str, numbers: Collection[int] | None = None
) -> list[Observation]:
    return [_observation(trial) for trial in queries.numbered_trials(session, sweep_id, numbers)]


def generation(session: Session, reports: int, trial_ids: Sequence[str]) -> Generation:
    return Generation(reports, [_observation(queries.trial(session, trial_id)) for trial_id in trial_ids])


def launch(spec: SweepSpec, trial: TrialRow, nccl: bool) -> Launch:
    """Its paths are keys in the storage."""
    archive = layout.code(spec.code) if spec.code else None
    code = layout.working_directory(trial.sweep_id)
    return Launch(_job(spec, trial, nccl), spec.target, spec.entry_file, archive, code, spec.script_command)


def _job(spec: SweepSpec, trial: TrialRow, nccl: bool) -> Job:
    generations = spec.pbt.generations if spec.pbt else ()
    if trial.is_rerun:
        generations = [stretch["generation"] for stretch in replays.script(trial)[1:]]
    return Job(
        trial.lineage[-1]["trial"] if trial.lineage else trial.number,
        sampling.trial_seed(spec, trial.lineage[0]["trial"]) if trial.lineage else trial.seed,
        trial.params,
        spec.shards,
        threads=spec.workers.cpus,
        device=spec.workers.device,
        nccl=nccl and spec.workers.gpus > 0,
        methods=spec.methods(trial.params),
        metric=spec.metric.name if spec.metric else None,
        rungs=spec.rungs,
        generations=generations,
        folder=layout.trial_folder(trial.id),
        checkpoint=trial.checkpoint,
        inherited_at=lineage.first_own_report(trial) if trial.inherited else None,
    )


def _observation(trial: TrialRow) -> Observation:
    return Observation(trial.number, trial.params, trial.state, trial.score, trial.reports)
