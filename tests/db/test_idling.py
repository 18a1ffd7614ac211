"""When the supervisor stops an idle engine and starts it again, by a fake clock."""

from types import SimpleNamespace

import pytest

from tuner.db import fencing
from tuner.db.reading import queries
from tuner.db.tables import EngineRow
from tuner.db.writing import requests, writes
from tuner.resources import Resources
from tuner.service import idling
from tuner.spec import loading
from tuner.states import State


@pytest.fixture
def after(database, monkeypatch):
    """Lets this many seconds pass, and returns what was done meanwhile."""
    clock, calls = [0], []
    monkeypatch.setattr(idling, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    fencing.claim(database, "here", [Resources(2)], can_grow=False)
    with database.writing() as session:
        session.get(EngineRow, 1).ready = True
    watcher = idling.Idling(database, 60, lambda: calls.append("stop"), lambda: calls.append("start"))

    def after(seconds):
        calls.clear()
        for _ in range(seconds // 3):
            clock[0] += 3
            watcher.check()
        return calls.copy()

    return after


def add_sweep(database):
    with database.writing() as session:
        sweep = requests.submit(session, loading.load_dict({"entrypoint": "a:b", "method": "grid"}))
        writes.move(session, sweep, State.RUNNING)
    return sweep.id


def move(database, sweep_id, state):
    with database.writing() as session:
        writes.move(session, queries.sweep(session, sweep_id), state)


def test_even_a_sweep_between_two_checks_counts_as_use(database, after):
    assert after(57) == []
    move(database, add_sweep(database), State.COMPLETED)
    assert (after(57), after(9), after(300)) == ([], ["stop"], [])
    add_sweep(database)
    assert (after(3), after(300)) == (["start"], [])


def test_a_request_for_a_paused_sweep_starts_the_engine(database, after):
    move(database, sweep_id := add_sweep(database), State.PAUSED)
    assert after(90) == ["stop"]
    with database.writing() as session:
        requests.revise(session, queries.sweep(session, sweep_id))
    assert after(3) == ["start"]


def test_a_trial_that_is_paused_in_place_keeps_the_engine(database, after):
    sweep_id = add_sweep(database)
    with database.writing() as session:
        trial = writes.add_trial(session, sweep_id, 0, 0, {}, 1)
        writes.start_trial(session, trial, 1, "", 2)
        writes.stop_trial(session, trial, State.PAUSED, "on request", "paused", in_place=True)
    move(database, sweep_id, State.PAUSED)
    assert after(300) == []
