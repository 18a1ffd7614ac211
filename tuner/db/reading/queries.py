"""Read-only queries. Lists use keyset pagination, so a late page costs no more than the first."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, TypeVar

from sqlalchemy import Select, bindparam, func, or_, select
from sqlalchemy.orm import InstrumentedAttribute, Session, undefer

from tuner.db.tables import EngineRow, EventRow, LogRow, ReportRow, SweepRow, TrialRow, VerdictRow, now
from tuner.errors import NotFoundError
from tuner.states import UNFINISHED, State

Row = TypeVar("Row")

_ENGINE_SILENT_FOR = timedelta(seconds=30)
_MAX_WORDS, _MAX_WORD_LENGTH = 20, 200
_MIN_ID_PREFIX = 4  # a shorter word, such as the 1 of "resnet 1", begins many ids by chance

# The engine runs these for every trial, and building a statement takes longer than running it.
_SWEEP = select(SweepRow).where(SweepRow.id == bindparam("id"))
_TRIAL = select(TrialRow).where(TrialRow.id == bindparam("id"))
_IN_SWEEP = TrialRow.sweep_id == bindparam("id")
_TRIAL_COUNTS = select(TrialRow.state, func.count()).where(_IN_SWEEP).group_by(TrialRow.state)
_UNFINISHED = select(TrialRow).where(_IN_SWEEP, TrialRow.state.in_(UNFINISHED)).order_by(TrialRow.number)


@dataclass(frozen=True)
class Window:
    """Selects one page: up to `limit` rows that follow the row whose key is `cursor`."""

    limit: int
    cursor: int | None = None


@dataclass(frozen=True)
class Search:
    words: str = ""  # each word must occur in the sweep's name, owner or labels, or begin its id
    states: Collection[State] = ()
    owner: str | None = None


@dataclass(frozen=True)
class Page(Generic[Row]):
    rows: Sequence[Row]
    next: int | None


def sweep(session: Session, sweep_id: str) -> SweepRow:
    if row := session.scalar(_SWEEP, {"id": sweep_id}):
        return row
    raise NotFoundError(f"there is no sweep {sweep_id!r}")


def trial(session: Session, trial_id: str) -> TrialRow:
    if row := session.scalar(_TRIAL, {"id": trial_id}):
        return row
    raise NotFoundError(f"there is no trial {trial_id!r}")


def sweeps(session: Session, window: Window, search: Search | None = None) -> Page[SweepRow]:
    """Return a page of the matching sweeps, newest first."""
    query, search = select(SweepRow), search or Search()
    labels = [SweepRow.spec[key].as_string() for key in ("project", "entity", "description")]
    texts = [SweepRow.name, SweepRow.submitted_by, *labels]
    for word in unicodedata.normalize("NFC", search.words).replace("\0", "\ufffd").split()[:_MAX_WORDS]:
        pattern = _in_any_case(word)
        begins_id = [SweepRow.id.regexp_match(f"^{pattern}")] if len(word) >= _MIN_ID_PREFIX else []
        query = query.where(or_(*(text.regexp_match(pattern) for text in texts), *begins_id))
    if search.states:
        query = query.where(SweepRow.state.in_(search.states))
    if search.owner:
        query = query.where(SweepRow.submitted_by == search.owner)
    return _page(session, query, SweepRow.serial, window, descending=True)


def trials(
    session: Session,
    sweep_id: str,
    window: Window,
    states: Collection[State] = (),
    *,
    few_files: bool = False,
) -> Page[TrialRow]:
    query = select(TrialRow).where(TrialRow.sweep_id == sweep(session, sweep_id).id)
    query = query.options(undefer(TrialRow.few_files if few_files else TrialRow.files))
    return _page(
        session, query.where(TrialRow.state.in_(states)) if states else query, TrialRow.number, window
    )


def reports(session: Session, trial_id: str, window: Window) -> Page[ReportRow]:
    query = select(ReportRow).where(ReportRow.trial_id == trial(session, trial_id).id)
    return _page(session, query, ReportRow.number, window)


def events(session: Session, trial_id: str, window: Window) -> Page[EventRow]:
    query = select(EventRow).where(EventRow.trial_id == trial(session, trial_id).id)
    return _page(session, query, EventRow.id, window)


def has_event(session: Session, trial_id: str, kind: str, step: int) -> bool:
    query = select(EventRow.id).where(
        EventRow.trial_id == trial_id, EventRow.type == kind, EventRow.step == step
    )
    return session.scalar(query.limit(1)) is not None


def sweep_events(session: Session, sweep_id: str, window: Window) -> Page[EventRow]:
    query = select(EventRow).where(EventRow.sweep_id == sweep(session, sweep_id).id)
    return _page(session, query, EventRow.id, window)


def log(session: Session, trial_id: str, cursor: int = 0, tail: int | None = None) -> tuple[str, int]:
    """Return the log after `cursor`, and the next cursor.

    With `tail`, return only that many final characters.
    """
    query = select(LogRow.serial, LogRow.text).order_by(LogRow.serial.desc())
    query = query.where(LogRow.trial_id == trial(session, trial_id).id, LogRow.serial > cursor)
    parts, length = [], 0
    with session.execute(query.execution_options(yield_per=500)) as rows:
        for serial, text in rows:
            cursor, length = max(cursor, serial), length + len(text)
            parts.append(text)
            if tail and length >= tail:
                break
    return "".join(reversed(parts))[-tail if tail else 0 :], cursor


def trial_counts(session: Session, sweep_id: str) -> dict[State, int]:
    return dict(session.execute(_TRIAL_COUNTS, {"id": sweep_id}).all())


def state_counts(session: Session, table: type[SweepRow | TrialRow]) -> dict[State, int]:
    return dict(session.execute(select(table.state, func.count()).group_by(table.state)).all())


# Selects the id and revision of each unfinished sweep, oldest first.
REVISIONS = (
    select(SweepRow.id, SweepRow.revision).where(SweepRow.state.in_(UNFINISHED)).order_by(SweepRow.serial)
)


def unfinished_trials(session: Session, sweep_id: str) -> Sequence[TrialRow]:
    return session.scalars(_UNFINISHED, {"id": sweep_id}).all()


def numbered_trials(session: Session, sweep_id: str, numbers: Collection[int] | None) -> Sequence[TrialRow]:
    """Return the sweep's trials with these numbers, or all its trials if `numbers` is None."""
    query = select(TrialRow).where(TrialRow.sweep_id == sweep_id).order_by(TrialRow.number)
    return session.scalars(query if numbers is None else query.where(TrialRow.number.in_(numbers))).all()


def results(session: Session, sweep_id: str, numbers: Collection[int] | None) -> Sequence[Any]:
    """Like `numbered_trials`, but only the columns that a searcher needs."""
    names = ("number", "params", "state", "score", "reports", "metrics", "other_values", "best_step")
    columns = (getattr(TrialRow, name) for name in (*names, "proposal", "distributions"))
    query = select(*columns).where(TrialRow.sweep_id == sweep_id)
    query = query if numbers is None else query.where(TrialRow.number.in_(numbers))
    return session.execute(query.order_by(TrialRow.number)).all()


def codes(session: Session, sweep_id: str) -> set[str]:
    """The digests of all the uploads that the sweep has used."""
    own = session.execute(
        select(SweepRow.spec["code"].as_string(), SweepRow.code).where(SweepRow.id == sweep_id)
    )
    of_trials = session.scalars(select(TrialRow.code).where(TrialRow.sweep_id == sweep_id).distinct())
    return {code for code in (*(own.first() or ()), *of_trials) if code}


def numbered_verdicts(session: Session, sweep_id: str) -> Sequence[tuple[int, VerdictRow]]:
    """Each verdict, with its trial's number. A trial that was stopped before it was suspended asks again."""
    query = select(TrialRow.number, VerdictRow).join(TrialRow).where(TrialRow.sweep_id == sweep_id)
    holds = ~VerdictRow.waits | (VerdictRow.rung == TrialRow.rung)
    return [(number, row) for number, row in session.execute(query.where(holds).order_by(VerdictRow.rung))]


def completed_numbers(session: Session, sweep_id: str) -> Sequence[int]:
    query = select(TrialRow.number).where(TrialRow.sweep_id == sweep_id, TrialRow.state == State.COMPLETED)
    return session.scalars(query).all()


def trial_verdicts(session: Session, trial_id: str) -> Sequence[VerdictRow]:
    query = select(VerdictRow).where(VerdictRow.trial_id == trial_id)
    return session.scalars(query.order_by(VerdictRow.rung)).all()


def has_trial_without_steps(session: Session, sweep_id: str) -> bool:
    """Whether a trial of the sweep has completed without a step loop."""
    query = select(TrialRow.id).where(_IN_SWEEP, TrialRow.state == State.COMPLETED, TrialRow.step == 0)
    return session.scalar(query.limit(1), {"id": sweep_id}) is not None


def slot_holders(session: Session) -> Sequence[TrialRow]:
    return session.scalars(select(TrialRow).where(TrialRow.slots > 0).order_by(TrialRow.created_at)).all()


def engine(session: Session) -> EngineRow | None:
    """Return the engine's row, or None if the engine has not written a heartbeat recently."""
    return session.scalar(select(EngineRow).where(EngineRow.seen_at > now() - _ENGINE_SILENT_FOR))


def page_of(rows: Sequence[Row], window: Window) -> Page[Row]:
    """For rows that are ranked in memory. The cursor counts those before the page."""
    start = max(0, window.cursor or 0)
    end = start + window.limit
    return Page(rows[start:end], end if end < len(rows) else None)


def _in_any_case(word: str) -> str:
    """A regular expression. The databases' own comparisons may know the case of ASCII letters only."""
    forms = (dict.fromkeys([letter, letter.lower(), letter.upper()]) for letter in word[:_MAX_WORD_LENGTH])
    return "".join(f"(?:{'|'.join(map(re.escape, each))})" for each in forms)


def _page(
    session: Session,
    query: Select[Any],
    key: InstrumentedAttribute[int],
    window: Window,
    descending: bool = False,
) -> Page[Any]:
    if window.cursor is not None:
        query = query.where(key < window.cursor if descending else key > window.cursor)
    rows = session.scalars(query.order_by(key.desc() if descending else key).limit(window.limit + 1)).all()
    more = len(rows) > window.limit
    return Page(rows[: window.limit], getattr(rows[window.limit - 1], key.key) if more else None)
