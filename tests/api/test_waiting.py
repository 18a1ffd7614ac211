"""Requests that wait for a sweep's or a trial's end, and the SDK's use of them."""

import os
import re
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from types import SimpleNamespace

import httpx
import pytest
from sqlalchemy import text

import tuner
from support import wait_for
from tuner.artifacts.layout import Storage
from tuner.client import handles
from tuner.db import notifications
from tuner.db.reading import queries
from tuner.db.writing import writes
from tuner.states import State
from tuner_api.app import create_app
from tuner_api.server import Server

pytestmark = pytest.mark.own_server
on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture
def pool(api, monkeypatch):
    """Its waits last longer than any test, so one that returns has been told."""
    monkeypatch.setattr(handles, "_WAIT_SECONDS", 60)
    with ThreadPoolExecutor(64) as threads:
        yield threads
        api.server.should_exit = True


@pytest.fixture
def client(api):
    with tuner.Client(api.url, "secret", timeout=600) as client:
        yield client


@pytest.fixture
def sent(monkeypatch):
    requests, send = [], httpx.Client.send
    monkeypatch.setattr(httpx.Client, "send", lambda s, r, **k: requests.append(r) or send(s, r, **k))
    return requests


def await_waiters(app, count):
    wait_for(lambda: len(app.state.context.waiters) == count, 20)


def cancel(database, row_id, find=queries.sweep):
    with database.writing() as session:
        writes.move(session, find(session, row_id), State.CANCELLED)


def get(api, sweep_id, prefer="wait=60"):
    return api.http.get(f"/api/v1/sweeps/{sweep_id}", headers={"Prefer": prefer})


def test_wait_is_told_of_a_trials_end_and_of_its_sweeps(api, client, pool, sent):
    trial_id = api.add_trial(sweep_id := api.submit())
    waited_for = [(client.trial(trial_id), queries.trial), (client.sweep(sweep_id), queries.sweep)]
    for handle, find in waited_for:
        sent.clear()
        waiting = pool.submit(handle.wait)
        await_waiters(api.app, 1)
        cancel(api.database, handle.id, find)
        assert waiting.result(20).state is State.CANCELLED
        assert len(sent) == 2


def test_only_an_end_that_is_committed_is_announced(api):
    rolled_back, committed = api.submit(), api.submit()
    with closing(notifications.listen(api.database.engine)) as listener:
        with suppress(KeyError), api.database.writing() as session:
            writes.move(session, queries.sweep(session, rolled_back), State.CANCELLED)
            raise KeyError
        cancel(api.database, committed)
        assert select.select([listener], [], [], 20)[0]
        assert listener.receive() == [committed]


@on_sqlite
def test_more_requests_may_wait_than_the_api_has_threads_and_connections(api, pool):
    first, second = api.submit(), api.submit()
    answers = [pool.submit(get, api, first) for _ in range(50)]
    other = pool.submit(get, api, second)
    await_waiters(api.app, 51)
    assert api.http.get("/api/v1/sweeps").status_code == 200
    cancel(api.database, first)
    assert {answer.result(20).json()["state"] for answer in answers} == {"cancelled"}
    assert not other.done()


@on_sqlite
def test_a_request_does_not_wait_for_what_has_ended_is_missing_or_is_forbidden(api, pool):
    cancel(api.database, ended := api.submit())
    assert pool.submit(get, api, ended).result(20).json()["state"] == "cancelled"
    assert pool.submit(get, api, "missing").result(20).status_code == 404
    queued = api.submit()
    anonymous = pool.submit(api.anonymous.get, f"/api/v1/sweeps/{queued}", headers={"Prefer": "wait=60"})
    assert anonymous.result(20).status_code == 401
    for prefer in ("wait=0", "wait=0.01", "wait=-1", "wait=soon", "respond-async"):
        assert pool.submit(get, api, queued, prefer).result(20).json()["state"] == "queued"


@on_sqlite
def test_a_client_that_leaves_is_forgotten(api):
    request = f"GET /api/v1/sweeps/{api.submit()} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer secret\r\n"
    with socket.create_connection(("127.0.0.1", httpx.URL(api.url).port)) as connection:
        connection.sendall(f"{request}Prefer: wait=60\r\n\r\n".encode())
        await_waiters(api.app, 1)
    await_waiters(api.app, 0)


@on_sqlite
def test_a_stopping_api_answers_at_once_and_wait_goes_on_with_the_next_one(api, client, pool):
    sweep = client.sweep(api.submit())
    answer, waiting = pool.submit(get, api, sweep.id), pool.submit(sweep.wait)
    await_waiters(api.app, 2)
    api.server.should_exit = True
    assert answer.result(20).json()["state"] == "queued"  # one that was cut off would get a 500

    server = Server(app := create_app(api.database, Storage(api.storage), "secret"))
    listener = socket.create_server(("127.0.0.1", httpx.URL(api.url).port))
    (thread := threading.Thread(target=server.run, args=[[listener]])).start()
    try:
        await_waiters(app, 1)
        cancel(api.database, sweep.id)
        assert waiting.result(20).state is State.CANCELLED
    finally:
        server.should_exit = True
        thread.join()


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_wait_outlives_the_connection_that_listens(api, client, pool, sent):
    waiting = pool.submit((sweep := client.sweep(api.submit())).wait)
    await_waiters(api.app, 1)
    before = len(sent)
    with api.database.reading() as session:
        listeners = "pg_stat_activity WHERE query LIKE 'LISTEN%' AND datname = current_database()"
        assert session.scalars(text(f"SELECT pg_terminate_backend(pid) FROM {listeners}")).all() == [True]
    wait_for(lambda: len(sent) > before)
    await_waiters(api.app, 1)
    cancel(api.database, sweep.id)
    assert waiting.result(20).state is State.CANCELLED


@on_sqlite
@pytest.mark.parametrize("cause", ["a lost header", "no pipe"])
def test_wait_polls_with_pauses_if_the_service_does_not_hold_requests(api, client, monkeypatch, cause):
    if cause == "no pipe":
        notifications._folder(api.database.engine).touch()
    else:
        monkeypatch.setattr("tuner_api.routes.waiting._WAIT", re.compile("unknown"))
    sweep, pauses = client.sweep(api.submit()), []

    def sleep(seconds):
        pauses.append(seconds)
        if len(pauses) == 30:
            cancel(api.database, sweep.id)

    monkeypatch.setattr(handles, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: sum(pauses)))
    assert sweep.wait().state is State.CANCELLED
    assert len(pauses) == 30
    assert (min(pauses) > 0, pauses[-1]) == (True, pytest.approx(0.5))


@on_sqlite
def test_the_pipe_of_a_killed_listener_is_removed(api):
    (folder := notifications._folder(api.database.engine)).mkdir()
    os.mkfifo(folder / "killed.pipe")
    cancel(api.database, api.submit())
    assert list(folder.iterdir()) == []
