"""Tells a sweep whose trials leave most of their GPU's memory unused which fraction would fit."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from tuner.db.reading import queries
from tuner.db.tables import EventRow

_START = "its trials have used at most "
_FRACTIONS = {0.1: 10, 0.125: 8, 0.2: 5, 0.25: 4, 0.33: 3, 0.5: 2}  # with the trials that then share a GPU
_MARGIN = 1.25  # memory is read only every few seconds
_LEAST_TRIALS = 3


def update(session: Session, sweep_id: str) -> None:
    """A later trial may need more, so this replaces the earlier advice."""
    sweep, share = queries.sweep(session, sweep_id), EventRow.details["gpu_share"].as_float()
    measured = select(func.count(share), func.max(share)).where(EventRow.sweep_id == sweep_id)
    count, most = session.execute(measured).one()
    warnings = [text for text in sweep.warnings if not text.startswith(_START)]
    fraction = next((each for each in _FRACTIONS if most * _MARGIN <= each), None)
    if fraction and count >= min(_LEAST_TRIALS, sweep.planned_trials):
        warnings.append(
            f"{_START}{max(most, 0.01):.0%} of a GPU's memory. With `workers: {{gpus: {fraction}}}`, "
            f"{_FRACTIONS[fraction]} would run on each GPU at once"
        )
    sweep.warnings = warnings
