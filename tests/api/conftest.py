"""Runs the real API on a real socket and database.

No engine runs, so tests write the engine's rows themselves. They share a server for each kind of database,
unless they are marked `own_server`.
"""

import math
import socket
import threading
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from support import http_client
from tuner.artifacts.layout import Storage
from tuner.db import fencing
from tuner.db.database import Database
from tuner.db.reading import queries
from tuner.db.tables import EngineRow, Table, now
from tuner.db.writing import results, writes
from tuner.resources import Resources
from tuner.runtime.protocol import Reported
from tuner.spec.policies import Metric
from tuner.states import State
from tuner_api.app import create_app
from tuner_api.server import Server

SERVED = pytest.StashKey()


@contextmanager
def serving(location):
    """A server on a new database. Each test gives it a storage folder."""
    with closing(Database(location)) as database:
        database.migrate()
        app = create_app(database, None, "secret")
        listener = socket.create_server(("127.0.0.1", 0))
        server = Server(app)
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            yield SimpleNamespace(app=app, server=server, url=url, database=database)
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="session")
def shared_server():
    """Gives the server on each kind of database, which starts when it is first asked for."""
    servers = {}
    with ExitStack() as stack:

        def shared_server(kind, new_database):
            if kind not in servers:
                servers[kind] = stack.enter_context(serving(new_database(kind)))
            return servers[kind]

        yield shared_server


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, shared_server, new_database):
    """Its tables are empty. Its server is put in the test's stash."""
    with ExitStack() as stack:
        if request.node.get_closest_marker("own_server"):
            served = stack.enter_context(serving(new_database(request.param)))
        else:
            served = shared_server(request.param, new_database)
            with served.database.writing() as session:
                for table in reversed(Table.metadata.sorted_tables):
                    session.execute(table.delete())
        request.node.stash[SERVED] = served
        yield served.database


@pytest.fixture
def api(request, database, tmp_path):
    fencing.claim(database, "test", [Resources(3)], can_grow=False, memory=8 * 2**30)
    with database.writing() as session:
        engine = session.get(EngineRow, 1)
        engine.ready, engine.seen_at = True, engine.seen_at + timedelta(hours=1)
    (storage := Storage(tmp_path)).check()
    served = request.node.stash[SERVED]
    served.app.state.context = replace(served.app.state.context, storage=storage)

    def submit(**keys):
        return http.post("/api/v1/sweeps", json={"entrypoint": "a:b", "method": "grid"} | keys).json()["id"]

    def add_trial(sweep_id, number=0, params=None, **columns):
        with database.writing() as session:
            trial = writes.add_trial(session, sweep_id, number, 0, params or {}, 1)
            for name, value in columns.items():
                setattr(trial, name, value)
        return trial.id

    def sweep_with_edge_cases(text):
        """Create a sweep with `text` in every field that a user controls, and with extreme metric values."""
        parameters = {
            text: {"values": [text, [1, text], None]},
            "b": {"min": 0.0, "max": 1.0, "when": {text: text}},
        }
        sweep_id = submit(
            name=text,
            description=text,
            metric={"name": text},
            method="random",
            run_cap=9,
            parameters=parameters,
        )
        ids = []
        for number, last in enumerate([0.5, -1e308, 1e308, 0, 2, 3, math.inf, math.nan, None]):
            params = (
                {text: text, "b": number / 10} if number % 2 else {text: [[1, text], None][number % 4 // 2]}
            )
            ids.append(add_trial(sweep_id, number, params, step=2, files={text: 1}))
            with database.writing() as session:
                trial, sweep = queries.trial(session, ids[-1]), queries.sweep(session, sweep_id)
                sweep.started_at = sweep.started_at or now()
                writes.start_trial(session, trial, 1, text)
                writes.add_output(session, trial, text)
                writes.add_event(session, trial, "resized", text, stall_seconds=0.01)
                for index, value in enumerate([] if last is None else [1, math.nan, last]):
                    results.add_reports(
                        session, trial, [Reported(index, index, {text: value})], Metric(name=text)
                    )
                trial.slots, trial.error = 1, text if last is None else None
                if number != 7:
                    writes.stop_trial(session, trial, State.FAILED if last is None else State.COMPLETED, text)
        return sweep_id, ids

    with http_client(served.url, "secret") as http, http_client(served.url) as anonymous:
        yield SimpleNamespace(
            **vars(served),
            http=http,
            anonymous=anonymous,
            submit=submit,
            add_trial=add_trial,
            sweep_with_edge_cases=sweep_with_edge_cases,
            storage=tmp_path,
        )
