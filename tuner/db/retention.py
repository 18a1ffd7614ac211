"""Decides which checkpoints a sweep keeps: those of its unfinished trials and of its best ended trials."""

from sqlalchemy import case, select
from sqlalchemy.orm import Session

from tuner.db.tables import TrialRow
from tuner.states import UNFINISHED, State


def expire(session: Session, sweep_id: str, keep: int) -> list[str]:
    """Clear the checkpoint of each ended trial beyond the best `keep`.

    Return those trials' ids, so that the caller can delete the files.
    """
    unscored = TrialRow.score.is_(None)
    ranked = (
        select(TrialRow)
        .where(TrialRow.sweep_id == sweep_id, TrialRow.checkpoint > "", TrialRow.state.not_in(UNFINISHED))
        # The order is that of `queries.best_trial`. Among trials without a score, the newest are kept.
        .order_by(unscored, TrialRow.state != State.COMPLETED, TrialRow.score.desc())
        .order_by(case((unscored, -TrialRow.number), else_=TrialRow.number))
    )
    expired = session.scalars(ranked.offset(keep)).all()
    for trial in expired:
        trial.checkpoint = None
    return [trial.id for trial in expired]
