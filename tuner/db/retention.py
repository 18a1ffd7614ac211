"""Which of a sweep's checkpoints are kept: those of unfinished trials, and of the best that have ended."""

from sqlalchemy import case, select
from sqlalchemy.orm import Session

from tuner.db.tables import TrialRow
from tuner.states import UNFINISHED, State


def expire(session: Session, sweep_id: str, keep: int) -> list[str]:
    """Returns the trials whose checkpoints are no longer named, so that their files can go."""
    unscored = TrialRow.score.is_(None)
    ranked = (
        select(TrialRow)
        .where(TrialRow.sweep_id == sweep_id, TrialRow.checkpoint > "", TrialRow.state.not_in(UNFINISHED))
        # As `best` ranks them. Without a score, the newest go first.
        .order_by(unscored, TrialRow.state != State.COMPLETED, TrialRow.score.desc())
        .order_by(case((unscored, -TrialRow.number), else_=TrialRow.number))
    )
    expired = session.scalars(ranked.offset(keep)).all()
    for trial in expired:
        trial.checkpoint = None
    return [trial.id for trial in expired]
