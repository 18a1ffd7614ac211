"""The real application on a real socket and database. No engine runs, so tests write its rows themselves."""

import socket
import threading
from datetime import timedelta
from types import SimpleNamespace

import httpx
import pytest
import uvicorn

from tuner.resources import Resources
from tuner.storage.layout import Storage
from tuner.store import ledger, tenure
from tuner.store.tables import EngineRow
from tuner_api.app import create_app


@pytest.fixture
def api(database, tmp_path):
    tenure.claim(database, "test", [Resources(3)], can_grow=False)
    with database.writing() as session:
        engine = session.get(EngineRow, 1)
        engine.ready, engine.seen_at = True, engine.seen_at + timedelta(hours=1)
    app = create_app(database, Storage(tmp_path), "secret")
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    thread = threading.Thread(target=server.run, args=[[listener]])
    thread.start()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"

    def submit(**keys):
        return http.post("/api/v1/sweeps", json={"entrypoint": "a:b", "method": "grid"} | keys).json()["id"]

    def add_trial(sweep_id, number=0, params=None, **columns):
        with database.writing() as session:
            trial = ledger.add_trial(session, sweep_id, number, 0, params or {}, 1)
            for name, value in columns.items():
                setattr(trial, name, value)
        return trial.id

    with (
        httpx.Client(base_url=url, headers={"Authorization": "Bearer secret"}) as http,
        httpx.Client(base_url=url) as stranger,
    ):
        yield SimpleNamespace(
            app=app,
            url=url,
            database=database,
            http=http,
            stranger=stranger,
            submit=submit,
            add_trial=add_trial,
        )
    server.should_exit = True
    thread.join()
