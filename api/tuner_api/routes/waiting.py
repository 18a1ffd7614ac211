"""Dependencies that delay the answer to a request with `Prefer: wait=SECONDS` until its subject has ended."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress

from fastapi import Request
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from tuner.db.reading import queries
from tuner.db.tables import SweepRow, TrialRow
from tuner_api.context import Context, Service

MAX_SECONDS = 60

_WAIT = re.compile(r"(?:^|,)\s*wait\s*=\s*([0-9]+(?:\.[0-9]+)?)\s*(?:[,;]|$)", re.IGNORECASE)


async def for_sweep(request: Request, service: Service, sweep_id: str) -> None:
    await _wait(request, service, sweep_id, queries.sweep)


async def for_trial(request: Request, service: Service, trial_id: str) -> None:
    await _wait(request, service, trial_id, queries.trial)


async def _wait(
    request: Request, service: Context, row_id: str, find: Callable[[Session, str], SweepRow | TrialRow]
) -> None:
    def has_ended() -> bool:
        with service.database.reading() as session:
            return find(session, row_id).state.ended

    if not (match := _WAIT.search(",".join(request.headers.getlist("prefer")))):
        return
    async with service.waiters.watching(row_id) as released:
        if released.is_set() or await run_in_threadpool(has_ended):
            return
        began, disconnection = time.perf_counter(), asyncio.create_task(_set_on_disconnect(request, released))
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(released.wait(), min(float(match[1]), MAX_SECONDS))
        finally:
            disconnection.cancel()
            request.state.seconds_waited = time.perf_counter() - began


async def _set_on_disconnect(request: Request, event: asyncio.Event) -> None:
    with suppress(Exception):  # a body over the limit
        while (await request.receive())["type"] != "http.disconnect":
            pass
    event.set()
