"""Reads for the status page, which looks at many trials at once and needs only a few columns of each."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from sqlalchemy import Select, func, or_, select
from sqlalchemy.orm import Session

from tuner.db.tables import EventRow, ReportRow, SweepRow, TrialRow, now
from tuner.metrics import EncodedMetrics
from tuner.states import State


@dataclass(frozen=True, slots=True)
class TrialSummary:
    id: str
    number: int
    state: State
    params: dict[str, Any]
    metrics: EncodedMetrics
    value: float | None
    score: float | None
    best_step: int | None
    other_values: EncodedMetrics | None
    feasible: bool | None
    reason: str | None
    reports: int
    step: int
    workers: int
    seconds: float
    exact: bool | None
    started_at: datetime | None
    ended_at: datetime | None


@dataclass(frozen=True, slots=True)
class Move:
    """An event, with what the timeline needs of its trial."""

    trial_id: str
    sweep_id: str
    number: int
    alone_since: datetime | None
    type: str
    time: datetime
    step: int
    workers: int
    reason: str
    details: dict[str, Any]


def trial_lines(session: Session, sweep_id: str, first: int = 0) -> list[TrialSummary]:
    query = select(*(getattr(TrialRow, field.name) for field in fields(TrialSummary)))
    query = query.where(TrialRow.sweep_id == sweep_id, TrialRow.number >= first).order_by(TrialRow.number)
    return [TrialSummary(*row) for row in session.execute(query)]


def reports_from(session: Session, trial_id: str, first: int) -> Iterator[tuple[int, EncodedMetrics]]:
    query = select(ReportRow.step, ReportRow.metrics).order_by(ReportRow.number)
    query = query.where(ReportRow.trial_id == trial_id, ReportRow.number >= first)
    yield from session.execute(query.execution_options(yield_per=2000))


def timed_reports(session: Session, trial_id: str) -> Iterator[tuple[EncodedMetrics, datetime]]:
    query = select(ReportRow.metrics, ReportRow.time).where(ReportRow.trial_id == trial_id)
    yield from session.execute(query.order_by(ReportRow.number).execution_options(yield_per=2000))


def first_report_time(session: Session, trial_id: str) -> datetime | None:
    return session.scalar(select(ReportRow.time).where(ReportRow.trial_id == trial_id, ReportRow.number == 0))


def moves(session: Session, start: datetime, end: datetime) -> list[Move]:
    """All events, oldest first, of the trials that lived at some time between the two."""
    own = (EventRow.type, EventRow.time, EventRow.step, EventRow.workers, EventRow.reason, EventRow.details)
    query: Select[*tuple[Any, ...]] = (
        select(TrialRow.id, TrialRow.sweep_id, TrialRow.number, TrialRow.alone_since, *own)
        .join(EventRow, EventRow.trial_id == TrialRow.id)
        .where(or_(TrialRow.ended_at >= start, TrialRow.ended_at.is_(None)), TrialRow.started_at <= end)
        .order_by(EventRow.id)
    )
    return [Move(*row) for row in session.execute(query)]


def latest_events(session: Session, trial_id: str, limit: int) -> Sequence[EventRow]:
    query = select(EventRow).where(EventRow.trial_id == trial_id).order_by(EventRow.id.desc()).limit(limit)
    return session.scalars(query).all()[::-1]


def failures(session: Session, sweep_id: str, limit: int) -> list[tuple[str, int, str]]:
    """The commonest causes among the trials that are failed now, each with its count and one trial."""
    latest = (
        select(func.max(EventRow.id))
        .join(TrialRow)
        .where(TrialRow.sweep_id == sweep_id, TrialRow.state == State.FAILED)
        .where(EventRow.type == State.FAILED.value)
        .group_by(EventRow.trial_id)
    )
    query = select(EventRow.reason, func.count(), func.min(EventRow.trial_id)).group_by(EventRow.reason)
    query = query.where(EventRow.id.in_(latest))
    rows = session.execute(query.order_by(func.count().desc(), EventRow.reason).limit(limit))
    return [(reason, count, trial_id) for reason, count, trial_id in rows]


def usual_seconds(session: Session, sweep_id: str) -> float | None:
    """The mean time of its trials that ran their course."""
    came_through = TrialRow.state.in_([State.COMPLETED, State.PRUNED])
    query = select(func.avg(TrialRow.seconds)).where(TrialRow.sweep_id == sweep_id, came_through)
    mean: float | None = session.scalar(query)
    return mean


def running_seconds(session: Session, sweep_id: str) -> dict[str, float]:
    """How long each running trial has run by now. Its row has that only as of its last checkpoint."""
    query = select(TrialRow.id, EventRow.time, EventRow.details).join(
        EventRow, EventRow.trial_id == TrialRow.id
    )
    query = query.where(TrialRow.sweep_id == sweep_id, TrialRow.state == State.RUNNING)
    is_start = EventRow.type.in_(["started", "restarted", "resumed"])
    starts = session.execute(query.where(is_start).order_by(EventRow.id))
    return {
        trial_id: details.get("seconds_before", 0) + (now() - time).total_seconds()
        for trial_id, time, details in starts
    }


def waiting_seconds(session: Session, sweep_id: str) -> Sequence[float]:
    """How long each queued or paused trial has run. A suspended one will probably not run again."""
    waits = (TrialRow.sweep_id == sweep_id) & TrialRow.state.in_([State.QUEUED, State.PAUSED])
    rows = session.execute(select(TrialRow.seconds, TrialRow.rung).where(waits))
    return [math.inf if rung else seconds for seconds, rung in rows]


def sweeps_by_id(session: Session, ids: set[str]) -> Sequence[SweepRow]:
    return session.scalars(select(SweepRow).where(SweepRow.id.in_(ids))).all()


def distinct_names(sweeps: Iterable[SweepRow]) -> dict[str, str]:
    """Each sweep's name, by id. A name that several of them have is followed by the owner and the id."""
    by_id = {sweep.id: sweep for sweep in sweeps}
    counts = Counter(sweep.name for sweep in by_id.values())
    return {
        key: sweep.name + f" ({sweep.submitted_by or 'no owner'}, {key[:6]})" * (counts[sweep.name] > 1)
        for key, sweep in by_id.items()
    }


def owners(session: Session) -> list[str]:
    names = session.scalars(select(SweepRow.submitted_by).distinct().order_by(SweepRow.submitted_by))
    return [name for name in names if name]


def sweeps_in(session: Session, states: Collection[State]) -> Sequence[SweepRow]:
    return session.scalars(select(SweepRow).where(SweepRow.state.in_(states)).order_by(SweepRow.serial)).all()


def made_from(session: Session, sweep_id: str) -> Sequence[SweepRow]:
    """The sweep's reruns, and the forks of its trials."""
    query = select(SweepRow).where(SweepRow.source_id == sweep_id)
    return session.scalars(query.order_by(SweepRow.serial)).all()


def nan_count(session: Session, sweep_id: str, metric: str) -> int:
    """The number of trials that reported the metric and have no value, which only NaN causes."""
    query = select(TrialRow.metrics).where(TrialRow.sweep_id == sweep_id, TrialRow.value.is_(None))
    reported = session.scalars(query.where(TrialRow.reports > 0))
    return sum(metric in each for each in reported)


def first_start(session: Session) -> datetime | None:
    return session.scalar(select(func.min(SweepRow.started_at)))


def last_event_at(session: Session, sweep: SweepRow) -> datetime:
    latest = select(EventRow.time).where(EventRow.sweep_id == sweep.id).order_by(EventRow.id.desc())
    return session.scalar(latest.limit(1)) or sweep.created_at
