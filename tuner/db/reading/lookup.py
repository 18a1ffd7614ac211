"""Finds sweeps and trials by name or by id prefix."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, and_, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from tuner.db.tables import SweepRow, TrialRow
from tuner.states import State

_MOST = 20


@dataclass(frozen=True)
class Match:
    kind: str
    id: str
    name: str
    state: State
    fits: bool = True


def matches(session: Session, text: str) -> list[Match]:
    """Find what `text` refers to. A full id takes precedence over a name, and a name over an id prefix."""
    sweep, _, number = text.rpartition("/")
    found = (
        _sweeps(session, SweepRow.id == text)
        or _trials(session, TrialRow.id == text)
        or _sweeps(session, SweepRow.name == text)
    )
    if not found and sweep and number.isdecimal() and len(number) < 18:
        owners = _sweeps(session, SweepRow.name == sweep) or _sweeps(session, _begins(SweepRow.id, sweep))
        found = _trials(
            session, TrialRow.sweep_id.in_([each.id for each in owners]) & (TrialRow.number == int(number))
        )
    if not found and text:
        found = _sweeps(session, _begins(SweepRow.id, text)) + _trials(session, _begins(TrialRow.id, text))
    begun = _sweeps(
        session, SweepRow.name.startswith(text.replace("\0", "\ufffd"), autoescape=True), fits=False
    )
    return found + [each for each in begun if each.id not in {match.id for match in found}]


def _begins(column: InstrumentedAttribute[str], text: str) -> ColumnElement[bool]:
    """Match an id prefix.

    The range lets the database use the index, and ends at "g" because ids are hexadecimal.
    """
    return and_(
        column >= text, column < text + "g", column.startswith(text.replace("\0", "\ufffd"), autoescape=True)
    )


def _sweeps(session: Session, condition: ColumnElement[bool], fits: bool = True) -> list[Match]:
    query = (
        select(SweepRow.id, SweepRow.name, SweepRow.state).where(condition).order_by(SweepRow.serial.desc())
    )
    return [Match("sweep", row.id, row.name, row.state, fits) for row in session.execute(query.limit(_MOST))]


def _trials(session: Session, condition: ColumnElement[bool]) -> list[Match]:
    query = (
        select(TrialRow.id, SweepRow.name, TrialRow.number, TrialRow.state).join(SweepRow).where(condition)
    )
    rows = session.execute(query.order_by(TrialRow.id).limit(_MOST))
    return [Match("trial", row.id, f"{row.name}/{row.number}", row.state) for row in rows]
