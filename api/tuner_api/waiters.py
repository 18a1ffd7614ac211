"""The requests that wait for a sweep or a trial to end. They hold no thread and no connection to SQL."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from starlette.concurrency import run_in_threadpool

from tuner.db import notifications
from tuner.db.database import Database

log = logging.getLogger(__name__)


class Waiters:
    """All share one listener, which the first of them opens. Without one, requests are answered at once."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._events: dict[str, set[asyncio.Event]] = {}  # by the id of the sweep or trial
        self._listener: notifications.Listener | None = None
        self._opening: asyncio.Task[None] | None = None
        self._has_warned = self._is_closed = False

    def __len__(self) -> int:
        return sum(map(len, list(self._events.values())))

    @asynccontextmanager
    async def watching(self, row_id: str) -> AsyncIterator[asyncio.Event]:
        """Yields an event that is set when the sweep or trial ends, or when its end could be missed."""
        if not self._listener and not self._is_closed:
            self._opening = self._opening or asyncio.create_task(self._open())
            await asyncio.shield(self._opening)
        self._events.setdefault(row_id, set()).add(event := asyncio.Event())
        if not self._listener:
            event.set()
        try:
            yield event
        finally:
            self._events[row_id].remove(event)
            if not self._events[row_id]:
                del self._events[row_id]

    def close(self) -> None:
        """Release all requests, and hold no more."""
        self._is_closed = True
        self._stop_listening()

    async def _open(self) -> None:
        try:
            self._listener = await run_in_threadpool(notifications.listen, self._database.engine)
        except Exception as error:  # the file system's or the driver's
            if not self._has_warned:
                log.warning("Clients must poll, since the API cannot listen for notifications: %s", error)
            self._has_warned = True
        else:
            asyncio.get_running_loop().add_reader(self._listener.fileno(), self._receive, self._listener)
            if self._is_closed:
                self._stop_listening()
        finally:
            self._opening = None

    def _receive(self, listener: notifications.Listener) -> None:
        try:
            self._release(listener.receive())
        except Exception as error:  # the driver's
            log.warning("The connection that listens for notifications is lost: %s", error)
            self._stop_listening()

    def _stop_listening(self) -> None:
        if listener := self._listener:
            self._listener = None
            asyncio.get_running_loop().remove_reader(listener.fileno())
            listener.close()
        self._release(self._events)

    def _release(self, ids: Iterable[str]) -> None:
        for row_id in ids:
            for event in self._events.get(row_id, ()):
                event.set()
