"""Limits a request's size, rejects cross-site writes, and records requests in the metrics and the log."""

import logging
import time
from http import HTTPStatus
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tuner.artifacts import archive
from tuner.spec import reader
from tuner_api.access import READING_METHODS
from tuner_api.monitoring import Monitor
from tuner_api.problems import problem

log = logging.getLogger("tuner_api")


class RequestMiddleware:
    def __init__(self, app: ASGIApp, monitor: Monitor) -> None:
        self._app = app
        self._monitor = monitor

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began, status, received = time.perf_counter(), 500, 0
        headers, is_write = Headers(scope=scope), scope["method"] not in READING_METHODS
        limit = archive.MAX_BYTES if scope["path"] == "/api/v1/code" else reader.MAX_BYTES
        too_large = f"the body is larger than this route's limit of {limit:,} bytes"

        async def receive_with_limit() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > limit:
                raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, too_large)
            return message

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        app = self._app
        if is_write and _is_cross_site(headers):
            app = problem(HTTPStatus.FORBIDDEN, "cross-site requests cannot change anything")
        elif int(headers.get("content-length", 0)) > limit:
            app = problem(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, too_large)
        try:
            await app(scope, receive_with_limit, send_and_record_status)
        finally:
            route = getattr(scope.get("route"), "name", "none")
            waited = scope.get("state", {}).get("seconds_waited", 0)
            self._monitor.count_request(route, status, time.perf_counter() - began - waited)
            # Rejected requests are not logged, because anyone could flood the log with them.
            if is_write and status < 400:
                caller = scope.get("state", {}).get("caller")
                log.info(
                    "%s %s", scope["method"], scope["path"], extra={"status": int(status), "caller": caller}
                )


def _is_cross_site(headers: Headers) -> bool:
    """Browsers send Sec-Fetch-Site or Origin.

    A request with neither is not from a browser, and is allowed.
    """
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    try:
        return "origin" in headers and urlsplit(headers["origin"]).netloc != headers.get("host")
    except ValueError:
        return True
