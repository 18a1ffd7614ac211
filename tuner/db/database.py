"""Connections, transactions and migrations."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from sqlalchemy import URL, Connection, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.orm import Session

from tuner.db import notifications
from tuner.errors import InputError, ServiceError

_SQLITE_PRAGMAS = (
    "busy_timeout = 30000",
    # An old checkpoint is deleted once the commit that names the new one returns, so that must be on disk.
    "synchronous = FULL",
    "foreign_keys = ON",
)

_NETWORK_FILE_SYSTEMS = (
    "nfs",
    "cifs",
    "smb",
    "lustre",
    "gpfs",
    "beegfs",
    "ceph",
    "wekafs",
    "panfs",
    "9p",
    "fuse.ceph",
    "fuse.sshfs",
    "fuse.gluster",
)

_POSTGRESQL = {
    "pool_pre_ping": True,
    # Neither a silent server nor a frozen client may hold the others up for ever.
    # No statement is prepared, since a pooler such as PgBouncer may change the connection after a commit.
    "connect_args": {"connect_timeout": 5, "tcp_user_timeout": 20_000, "prepare_threshold": None},
}
_WRITERS_LOCK = 0x74756E6572

_SQLITE_OUTAGES = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
)
# Prefixes of SQLSTATE codes: connection, read-only standby, idle timeout, deadlock, lack of resources,
# lock timeout, shutdown and I/O error.
_POSTGRESQL_OUTAGES = ("08", "25006", "25P03", "40", "53", "55P03", "57", "58")


def is_outage(error: BaseException) -> bool:
    """Whether the same transaction may work later, as when the server is away or its disk is full."""
    if not isinstance(error, DBAPIError):
        return isinstance(error, PoolTimeoutError)
    if error.connection_invalidated:
        return True
    if (code := getattr(error.orig, "sqlite_errorcode", None)) is not None:
        return code & 0xFF in _SQLITE_OUTAGES  # the higher bits give details
    if state := getattr(error.orig, "sqlstate", None):
        return bool(state.startswith(_POSTGRESQL_OUTAGES))
    return isinstance(error, OperationalError | InterfaceError)  # the driver could not reach the server


class Database:
    """SQLite or PostgreSQL. On both, one writer runs at a time, and a reader sees one snapshot."""

    def __init__(self, location: str | Path) -> None:
        try:
            url = (
                URL.create("sqlite", database=str(location))
                if isinstance(location, Path)
                else make_url(location)
            )
            if url.drivername in ("postgres", "postgresql"):
                url = url.set(drivername="postgresql+psycopg")
            if (kind := url.get_backend_name()) not in ("sqlite", "postgresql"):
                raise ValueError(f"the database must be SQLite or PostgreSQL, not {kind}")
            options: dict[str, Any] = {} if kind == "sqlite" else _POSTGRESQL
            self.engine = create_engine(url, json_serializer=partial(json.dumps, allow_nan=False), **options)
        except (ArgumentError, ImportError, ValueError) as error:
            raise InputError(f"TUNER_DATABASE_URL cannot be used: {error}") from None
        self._writer = self.engine.execution_options(writes=True)
        if kind == "sqlite":
            event.listen(self.engine, "connect", partial(_prepare_sqlite, _journal_mode(url.database or "")))
        event.listen(self.engine, "begin", _begin_sqlite if kind == "sqlite" else _begin_postgresql)

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with Session(self.engine) as session:  # closing it leaves the rows readable
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """One transaction. Its rows can still be read after it."""
        with Session(self._writer, expire_on_commit=False) as session, session.begin():
            yield session
            notifications.send_before_commit(self.engine, session)
        notifications.send_after_commit(self.engine, session)

    def migrate(self, *, may_change: bool = True) -> None:
        """Bring the schema up to date. A database from a newer release is refused, untouched."""
        # Imported here because it is slow to import, and one process needs it once.
        from alembic import command
        from alembic.config import Config
        from alembic.runtime.migration import MigrationContext
        from alembic.script import ScriptDirectory

        config = Config()
        config.set_main_option("script_location", "tuner.db:migrations")
        known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
        try:
            with self._writer.begin() as connection:
                current = MigrationContext.configure(connection).get_current_heads()
                if not set(known).issuperset(current):
                    raise ServiceError("the database comes from a newer Elastic Tuner: upgrade to open it")
                if not may_change and current != (known[0],):
                    raise ServiceError(
                        "a service of an older Elastic Tuner is using the database: restart it"
                    )
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
        except DBAPIError as error:
            raise ServiceError(f"cannot open the database {self.engine.url!r}: {error.orig}") from None

    def close(self) -> None:
        self.engine.dispose()


def _journal_mode(file: str) -> str:
    """With WAL, readers never block the writer. It needs shared memory, which is unsafe over a network."""
    path = Path(file).resolve()
    mounts = {m.mountpoint: m.fstype for m in psutil.disk_partitions(all=True)}
    kind = next((mounts[str(folder)] for folder in path.parents if str(folder) in mounts), "")
    return "TRUNCATE" if kind.startswith(_NETWORK_FILE_SYSTEMS) else "WAL"


def _prepare_sqlite(journal_mode: str, connection: Any, _: object) -> None:
    connection.isolation_level = None  # we begin transactions ourselves
    for pragma in (*_SQLITE_PRAGMAS, f"journal_mode = {journal_mode}"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    # A writer takes the lock at once. One that began as a reader could not wait for it, and would fail.
    connection.exec_driver_sql(
        "BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN"
    )


def _begin_postgresql(connection: Connection) -> None:
    if connection.get_execution_options().get("writes"):
        connection.exec_driver_sql(
            "SELECT set_config('idle_in_transaction_session_timeout', '30s', true), "
            f"pg_advisory_xact_lock({_WRITERS_LOCK})"
        )
    else:
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
