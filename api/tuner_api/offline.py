"""The API within a client's own process, so that a home's results can be read while no service runs on it."""

import atexit
import secrets
import socket
import threading
from functools import cache

import uvicorn

from tuner.artifacts.layout import Storage
from tuner.db.database import Database
from tuner.settings import Settings
from tuner_api.app import create_app


@cache
def serve(settings: Settings) -> tuple[str, str]:
    """Its address, and a token that nobody else knows."""
    database, token = Database(settings.database), secrets.token_urlsafe(32)
    database.migrate()
    atexit.register(database.close)
    app = create_app(database, Storage(settings.storage_root), token)
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, log_level="error", loop="asyncio"))
    threading.Thread(target=server.run, args=[[listener]], daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}", token
