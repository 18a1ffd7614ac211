"""What every request passes before its route: a limit on its body, a check of its origin, and a record."""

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


class Gate:
    def __init__(self, app: ASGIApp, monitor: Monitor) -> None:
        self._app = app
        self._monitor = monitor

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began, status, received = time.perf_counter(), 500, 0
        headers, writes = Headers(scope=scope), scope["method"] not in READING_METHODS
        limit = archive.MAX_BYTES if scope["path"] == "/api/v1/code" else reader.MAX_BYTES
        too_large = f"the body is larger than this route's limit of {limit:,} bytes"

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > limit:
                raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, too_large)
            return message

        async def noted(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        app = self._app
        if writes and _is_cross_site(headers):
            app = problem(HTTPStatus.FORBIDDEN, "another site's page cannot change anything here")
        elif int(headers.get("content-length", 0)) > limit:
            app = problem(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, too_large)
        try:
            await app(scope, counted, noted)
        finally:
            route = getattr(scope.get("route"), "name", "none")
            self._monitor.count_request(route, status, time.perf_counter() - began)
            if writes and status < 400:  # anybody could fill the log with refusals
                caller = scope.get("state", {}).get("caller")
                log.info(
                    "%s %s", scope["method"], scope["path"], extra={"status": int(status), "caller": caller}
                )


def _is_cross_site(headers: Headers) -> bool:
    """Browsers say where a request comes from. Other clients send neither header."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    try:
        return "origin" in headers and urlsplit(headers["origin"]).netloc != headers.get("host")
    except ValueError:
        return True
