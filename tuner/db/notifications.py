"""Tells other processes which sweeps and trials a commit has ended, and that it has stored a request.

PostgreSQL has LISTEN and NOTIFY. All users of an SQLite file are on one host, so each listener keeps a named
pipe in a folder beside that file. A notification may be lost, so nobody may wait for one without a timeout.
"""

import asyncio
import errno
import os
import secrets
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Protocol, cast

from sqlalchemy import Engine, text
from sqlalchemy.orm import Session

REQUEST = "request"  # in the place of an id

_CHANNEL = "tuner_ended"
_NOTIFY = text(f"SELECT pg_notify('{_CHANNEL}', id) FROM unnest(CAST(:ids AS text[])) AS id")
_LISTEN_AGAIN_SECONDS = 5
_PIPE_BYTES = 2**20  # no less than a pipe holds, so that a read never splits a line


def note_end(session: Session, row_id: str) -> None:
    """Have listeners told of this sweep or trial if the session commits."""
    session.info.setdefault(_CHANNEL, []).append(row_id)


def note_request(session: Session) -> None:
    """Have the coordinator told that a sweep is new or has a new revision, if the session commits."""
    note_end(session, REQUEST)


def send_before_commit(engine: Engine, session: Session) -> None:
    if (ids := session.info.get(_CHANNEL)) and engine.name == "postgresql":
        session.execute(_NOTIFY, {"ids": ids})


def send_after_commit(engine: Engine, session: Session) -> None:
    if (ids := session.info.get(_CHANNEL)) and engine.name == "sqlite":
        with suppress(OSError):
            for pipe in _folder(engine).glob("*.pipe"):
                with suppress(OSError):  # its listener does not keep up, or has just gone
                    _write(pipe, ids)


class Listener(Protocol):
    def fileno(self) -> int:
        """Readable when `receive` has something to return or to raise."""

    def receive(self) -> list[str]:
        """The ids that have arrived. This does not block, and raises if the connection is lost."""

    def close(self) -> None: ...


def listen(engine: Engine) -> Listener:
    """The listener is told of every commit that comes after this call."""
    return _PipeListener(_folder(engine)) if engine.name == "sqlite" else _PostgresqlListener(engine)


async def follow_requests(engine: Engine, notify: Callable[[], None]) -> None:
    """Call `notify` after each commit of a request, until this is cancelled."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    while True:
        # The error is the file system's or the driver's. Until it has passed, polling finds the requests.
        with suppress(Exception), closing(await asyncio.to_thread(listen, engine)) as listener:
            loop.add_reader(listener.fileno(), readable.set)
            try:
                while await readable.wait():
                    readable.clear()
                    if REQUEST in listener.receive():
                        notify()
            finally:
                loop.remove_reader(listener.fileno())
        await asyncio.sleep(_LISTEN_AGAIN_SECONDS)


class _PipeListener:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        unopened = folder / secrets.token_hex(8)  # a sender would remove a pipe that has no reader
        os.mkfifo(unopened, 0o600)
        # Open for writing too, or it would be at its end whenever no sender has it open.
        self._descriptor = os.open(unopened, os.O_RDWR | os.O_NONBLOCK)
        self._path = unopened.rename(unopened.with_suffix(".pipe"))

    def fileno(self) -> int:
        return self._descriptor

    def receive(self) -> list[str]:
        with suppress(BlockingIOError):
            return os.read(self._descriptor, _PIPE_BYTES).decode().split()
        return []

    def close(self) -> None:
        with suppress(OSError):
            self._path.unlink()
            self._path.parent.rmdir()  # unless it has other listeners
        os.close(self._descriptor)


class _PostgresqlListener:
    def __init__(self, engine: Engine) -> None:
        self._pooled = engine.raw_connection()
        self._connection = cast(Any, self._pooled.driver_connection)
        self._pooled.detach()
        try:
            self._connection.autocommit = True
            self._connection.execute(f"LISTEN {_CHANNEL}")
            self._descriptor: int = self._connection.fileno()
        except BaseException:
            self.close()
            raise

    def fileno(self) -> int:
        return self._descriptor

    def receive(self) -> list[str]:
        return [each.payload for each in self._connection.notifies(timeout=0)]

    def close(self) -> None:
        self._pooled.invalidate()
        self._connection.close()


def _folder(engine: Engine) -> Path:
    return Path(f"{engine.url.database}-listeners")


def _write(pipe: Path, ids: Iterable[str]) -> None:
    try:
        descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno == errno.ENXIO:  # its listener was killed
            pipe.unlink()
        raise
    try:
        for each in ids:
            os.write(descriptor, f"{each}\n".encode())  # short writes to a pipe are atomic
    finally:
        os.close(descriptor)
