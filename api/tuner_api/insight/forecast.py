"""Estimates a sweep's remaining time."""

from sqlalchemy.orm import Session

from tuner.db.reading import overview
from tuner.states import State
from tuner_api import views


def seconds_left(session: Session, sweep: views.SweepOutline) -> float | None:
    """Estimate the remaining time from past trial durations, the current concurrency and the time budget.

    Return None if the sweep is not running or waits, or has neither an ended trial nor a time budget.
    """
    if sweep.state is not State.RUNNING or sweep.is_waiting:
        return None
    limits = [sweep.time_budget - sweep.seconds] if sweep.time_budget else []
    if usual := overview.usual_seconds(session, sweep.id):
        running = [max(0.0, usual - ran) for ran in overview.running_seconds(session, sweep.id).values()]
        begun = [max(0.0, usual - ran) for ran in overview.waiting_seconds(session, sweep.id)]
        new = sweep.planned_trials - sweep.held_trials - sweep.ended_trials - len(running) - len(begun)
        limits.append(max([(sum(running) + sum(begun) + new * usual) / max(1, len(running)), *running]))
    return max(0.0, min(limits)) if limits else None
