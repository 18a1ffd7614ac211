"""Decides which checkpoints a sweep keeps: those of its unfinished trials and of its best ended trials."""

from collections.abc import Sequence

from sqlalchemy import case, select
from sqlalchemy.orm import Session

from tuner.db.reading import queries, ranking
from tuner.db.tables import TrialRow
from tuner.spec.sweep import SweepSpec
from tuner.states import UNFINISHED

_KEPT_BY_DEFAULT = 20


def expire(session: Session, sweep_id: str, spec: SweepSpec) -> list[str]:
    """Clear the checkpoint of each ended trial beyond the best `keep_checkpoints`.

    Return those trials' ids, so that the caller can delete the files.
    """
    if not (spec.objectives or spec.keep_checkpoints):
        return []  # nothing says which models the user does not want
    most = spec.keep_checkpoints or _KEPT_BY_DEFAULT
    kept = select(TrialRow).where(
        TrialRow.sweep_id == sweep_id, TrialRow.checkpoint > "", TrialRow.state.not_in(UNFINISHED)
    )
    if spec.repeats > 1 or len(spec.objectives) > 1:
        expired = _beyond_the_best(session, sweep_id, spec, session.scalars(kept).all(), most)
    else:
        # Among trials without a score, the newest are kept.
        by_number = case((TrialRow.score.is_(None), -TrialRow.number), else_=TrialRow.number)
        expired = session.scalars(kept.order_by(*ranking.ORDER, by_number).offset(most)).all()
    for trial in expired:
        trial.checkpoint = None
    return [trial.id for trial in expired]


def _beyond_the_best(
    session: Session, sweep_id: str, spec: SweepSpec, trials: Sequence[TrialRow], most: int
) -> Sequence[TrialRow]:
    """The Pareto front ranks first. A configuration has no rank until all its trials have ended."""
    if len(trials) <= most:
        return []
    ranked = ranking.of_sweep(session, queries.sweep(session, sweep_id))
    ended = [each for each in ranked if each.has_ended]
    front = [*ended[:1], *ranking.pareto_front(ended, spec.objectives[1:])]
    if not spec.keep_checkpoints:
        most = max(most, len({trial.id for trial in ranking.in_order(front)}))
    by_id = {trial.id: trial for trial in trials}
    in_order = dict.fromkeys(trial.id for trial in ranking.in_order([*front, *ended]))
    return [by_id[key] for key in in_order if key in by_id][most:]
