"""Decides which checkpoints a sweep keeps: those of its unfinished trials and of its best ended trials."""

from collections.abc import Sequence

from sqlalchemy import case, select
from sqlalchemy.orm import Session

from tuner.db import queries, ranking
from tuner.db.tables import TrialRow
from tuner.spec.sweep import SweepSpec
from tuner.states import UNFINISHED


def expire(session: Session, sweep_id: str, spec: SweepSpec) -> list[str]:
    """Clear the checkpoint of each ended trial beyond the best `keep_checkpoints`.

    Return those trials' ids, so that the caller can delete the files.
    """
    kept = select(TrialRow).where(
        TrialRow.sweep_id == sweep_id, TrialRow.checkpoint > "", TrialRow.state.not_in(UNFINISHED)
    )
    if spec.repeats > 1 or len(spec.objectives) > 1:
        expired = _beyond_the_best(session, sweep_id, spec, session.scalars(kept).all())
    else:
        # Among trials without a score, the newest are kept.
        by_number = case((TrialRow.score.is_(None), -TrialRow.number), else_=TrialRow.number)
        expired = session.scalars(
            kept.order_by(*ranking.ORDER, by_number).offset(spec.keep_checkpoints)
        ).all()
    for trial in expired:
        trial.checkpoint = None
    return [trial.id for trial in expired]


def _beyond_the_best(
    session: Session, sweep_id: str, spec: SweepSpec, trials: Sequence[TrialRow]
) -> Sequence[TrialRow]:
    """The Pareto front ranks first. A configuration has no rank until all its trials have ended."""
    if len(trials) <= spec.keep_checkpoints:
        return []
    ranked = ranking.of_sweep(session, queries.sweep(session, sweep_id))
    ended = [each for each in ranked if each.has_ended]
    in_order = ranking.in_order([*ended[:1], *ranking.pareto_front(ended, spec.objectives[1:]), *ended])
    by_id = {trial.id: trial for trial in trials}
    return [by_id[key] for key in dict.fromkeys(t.id for t in in_order) if key in by_id][
        spec.keep_checkpoints :
    ]
