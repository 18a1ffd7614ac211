"""Runs the API inside a client's process, so that the client can read TUNER_HOME while no service runs."""

import atexit
import secrets
from functools import cache
from typing import cast
from urllib.parse import unquote

import httpx
from starlette.testclient import TestClient
from starlette.types import ASGIApp, Receive, Scope, Send

from tuner import home_lock
from tuner.artifacts.layout import Storage
from tuner.db.database import Database
from tuner.errors import ServiceError
from tuner.settings import Settings
from tuner_api.app import create_app


def client(settings: Settings) -> httpx.Client:
    """Return an HTTP client that calls the API directly, without a socket.

    Starlette's client runs the API in another thread, so it also works where the caller's thread has an event
    loop, as in a notebook. It streams response bodies. httpx's own ASGI transport would hold a whole
    checkpoint in memory.
    """
    app, token = _app_and_token(settings)
    # Starlette's client is built on httpx2, which has the same interface as httpx.
    return cast(
        httpx.Client,
        TestClient(app, base_url="http://offline/api/v1", headers={"Authorization": f"Bearer {token}"}),
    )


@cache
def _app_and_token(settings: Settings) -> tuple[ASGIApp, str]:
    database, token = Database(settings.database), secrets.token_urlsafe(32)
    atexit.register(database.close)
    with home_lock.for_client(settings.home) as is_free:
        database.migrate(may_change=is_free)
    api = create_app(database, Storage(settings.storage_root), token)
    api.state.context.waiters.close()  # without a service, nothing will end

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        scope["path"] = unquote(scope["raw_path"])  # the client decodes it twice, which changes `%41.txt`
        # The client raises this exception in the caller, so a download that fails halfway is never saved.
        try:
            await api(scope, receive, send)
        except Exception as error:
            cause = error.__cause__ or error  # Starlette wraps what is raised once a response has begun
            raise ServiceError(f"cannot read the results in {settings.home}: {cause}") from error

    return app, token
