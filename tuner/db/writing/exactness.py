"""The rules for a trial's `exact`, which never claims more than the service knows.

True: the service has seen nothing that changes the trial's result. False: something has, or may have, and
it stays false. None: the trial was stored before this field.
"""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from tuner.db.tables import EventRow, TrialRow
from tuner.db.writing import writes
from tuner.spec.sweep import SweepSpec

_NONDETERMINISTIC = "`deterministic: false` allows GPU operations whose results vary from run to run"


def note_created(session: Session, trial: TrialRow, spec: SweepSpec) -> None:
    trial.exact = True
    if spec.allows_nondeterminism:
        _mark_inexact(session, trial, _NONDETERMINISTIC)


def note_reported(session: Session, trial: TrialRow, spec: SweepSpec, reason: str) -> None:
    """The trial's leader has said that it is not exact."""
    _mark_inexact(session, trial, _NONDETERMINISTIC if spec.allows_nondeterminism else reason)


def note_conditions(session: Session, trial: TrialRow, conditions: Mapping[str, Any]) -> None:
    before, now = trial.conditions.get("device"), conditions.get("device")
    if before and now and before != now:
        _mark_inexact(session, trial, f"it began on {before} and resumed on {now}, another model of GPU")


def note_inherited(session: Session, heir: TrialRow, donor: TrialRow) -> None:
    if donor.exact is False and heir.exact is not False:
        _mark_inexact(session, heir, "it took over the state of a trial that is not exact")


def why_not(session: Session, *trials: TrialRow) -> str | None:
    """Return the first cause for which one of these trials is not exact, if any is not."""
    ours = EventRow.trial_id.in_([trial.id for trial in trials]) & (EventRow.type == "inexact")
    return session.scalar(select(EventRow.reason).where(ours).order_by(EventRow.id).limit(1))


def _mark_inexact(session: Session, trial: TrialRow, reason: str) -> None:
    """The warning names no trial, so that a cause which many trials have is given once."""
    if trial.exact is not False:
        trial.exact = False
        writes.add_event(session, trial, "inexact", reason)
    writes.add_warning(session, trial.sweep_id, f"a trial is not exact: {reason}")
