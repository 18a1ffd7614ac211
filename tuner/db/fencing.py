"""Lets only one engine write to a database, and retries that engine's transactions during an outage."""

import logging
import secrets
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from sqlalchemy import bindparam, update
from sqlalchemy.orm import Session

from tuner.db.database import Database, is_outage
from tuner.db.reading import queries
from tuner.db.tables import EngineRow, now
from tuner.errors import ServiceError
from tuner.resources import Resources

log = logging.getLogger(__name__)

T = TypeVar("T")

_RETRY_SECONDS = 0.5

_COUNT_COMMIT = (
    update(EngineRow)
    .where(EngineRow.tenure == bindparam("name"), EngineRow.commits == bindparam("so_far"))
    .values(commits=EngineRow.commits + 1, seen_at=bindparam("at"))
)


def claim(
    database: Database, holder: str, nodes: Iterable[Resources], can_grow: bool, memory: int | None = None
) -> str:
    """Register a new engine, and return its fencing token. No other engine of this `holder` may be running.

    If another holder's engine is registered, wait for its next heartbeat and raise, or for its timeout.
    """
    first_seen = None
    while True:
        with database.writing() as session:
            other = queries.engine(session)
            if other is None or other.holder == holder:
                name, sizes = secrets.token_hex(8), [[node.cpus, int(node.gpus)] for node in nodes]
                fresh = {"commits": 0, "ready": False, "seen_at": now(), "memory": memory}
                session.merge(
                    EngineRow(id=1, tenure=name, holder=holder, nodes=sizes, can_grow=can_grow, **fresh)
                )
                return name
        if other.seen_at != (first_seen := first_seen or other.seen_at):
            raise ServiceError(f"another engine is using this database ({other.holder}): stop that one first")
        time.sleep(_RETRY_SECONDS)


class Fence:
    def __init__(self, database: Database, name: str, when_replaced: Callable[[], None]) -> None:
        self._database = database
        self._when_replaced = when_replaced
        self._name = name
        self._commits = 0

    def read(self, work: Callable[[Session], T]) -> T:
        def attempt() -> T:
            with self._database.reading() as session:
                return work(session)

        return _retry_during_outage(attempt)

    def write(self, work: Callable[[Session], T]) -> T:
        """Commit the work exactly once, however long the database is away. It may be run more than once."""
        results: list[T] = []

        def attempt() -> T:
            with self._database.writing() as session:
                ours = {"name": self._name, "so_far": self._commits, "at": now()}
                if session.connection().execute(_COUNT_COMMIT, ours).rowcount:
                    results.append(work(session))
                elif (row := session.get(EngineRow, 1)) is None or row.tenure != self._name:
                    self._when_replaced()
                    raise ServiceError("another engine has taken over this database")
                elif not results or row.commits != self._commits + 1:
                    raise ServiceError(
                        f"the database has {row.commits} of this engine's {self._commits} commits. "
                        "It may have been restored from a backup, or have failed over to a replica"
                    )
                # Otherwise the last attempt was committed, and only its answer was lost.
            self._commits += 1
            return results[-1]

        return _retry_during_outage(attempt)

    def announce(self, session: Session, nodes: Iterable[Resources], *, ready: bool) -> None:
        row = session.get_one(EngineRow, 1)
        row.nodes, row.ready = [[node.cpus, int(node.gpus)] for node in nodes], ready

    def resign(self) -> None:
        with self._database.writing() as session:
            if (row := session.get(EngineRow, 1)) and row.tenure == self._name:
                session.delete(row)


def _retry_during_outage(attempt: Callable[[], T]) -> T:
    failures = 0
    while True:
        try:
            result = attempt()
        except Exception as error:
            if not is_outage(error):
                raise
            if not failures % 120:
                log.error("The database has failed, and work waits for it: %s", getattr(error, "orig", error))
            failures += 1
            time.sleep(_RETRY_SECONDS)
        else:
            if failures:
                log.info("The database is back")
            return result
