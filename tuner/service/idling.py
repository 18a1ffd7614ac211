"""Stops the engine and its embedded cluster while no sweep needs them, and starts them when one does.

Meanwhile the supervisor holds the engine's row in SQL, so the API goes on giving the slots and GPUs.
"""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from tuner.db.database import Database, is_outage
from tuner.db.reading import queries
from tuner.db.tables import EngineRow, SweepRow, now
from tuner.db.writing import writes
from tuner.states import State

log = logging.getLogger(__name__)

_CHECK_SECONDS = 2.0
_LEAST_SECONDS = 5.0  # the engine removes files after a sweep has ended


class Idling:
    def __init__(
        self, database: Database, seconds: float, stop: Callable[[], None], start: Callable[[], None]
    ) -> None:
        self._database, self._seconds = database, max(seconds, _LEAST_SECONDS)
        self._stop, self._start = stop, start
        self._tenure = ""  # of the engine that was stopped
        self._checked_at = self._idle_since = time.monotonic()
        self._requests: object = None  # changes with each new sweep, and each request for one
        self._stopped_at: Sequence[Any] | None = None  # the unfinished sweeps' revisions then

    def check(self) -> None:
        """Call this several times a second."""
        if is_due := time.monotonic() - self._checked_at > _CHECK_SECONDS:
            self._checked_at = time.monotonic()
        try:
            if self._stopped_at is not None:
                self._start_if_needed(sends_heartbeat=is_due)
            elif is_due:
                self._stop_if_idle()
        except Exception as error:
            if not is_outage(error):
                raise

    def _stop_if_idle(self) -> None:
        with self._database.reading() as session:
            if not self._is_idle(session):
                return
        with self._database.writing() as session:  # meanwhile no request arrives, and no trial starts
            if not self._is_idle(session) or writes.suspended_in_place(session):
                self._idle_since = time.monotonic()
                return
            self._tenure = session.get_one(EngineRow, 1).tenure
            self._stopped_at = session.execute(queries.REVISIONS).all()
            self._stop()
        log.info("The engine is stopped until a sweep needs it")

    def _is_idle(self, session: Session) -> bool:
        active = func.count().filter(SweepRow.state.in_([State.QUEUED, State.RUNNING]))
        totals = select(active, func.max(SweepRow.serial), func.sum(SweepRow.revision))
        active_count, *requests = session.execute(totals).one()
        before, self._requests = self._requests, requests
        if active_count or self._requests != before or not ((row := queries.engine(session)) and row.ready):
            self._idle_since = time.monotonic()
        return time.monotonic() - self._idle_since > self._seconds

    def _start_if_needed(self, sends_heartbeat: bool) -> None:
        with (self._database.writing if sends_heartbeat else self._database.reading)() as session:
            is_needed = session.execute(queries.REVISIONS).all() != self._stopped_at
            if sends_heartbeat and (row := session.get(EngineRow, 1)) and row.tenure == self._tenure:
                row.seen_at = now()
        if is_needed:
            self._start()
            self._stopped_at, self._idle_since = None, time.monotonic()

    def close(self) -> None:
        """As an engine does when it ends, so that another can start at once."""
        if self._stopped_at is not None:
            with self._database.writing() as session:
                if (row := session.get(EngineRow, 1)) and row.tenure == self._tenure:
                    session.delete(row)
