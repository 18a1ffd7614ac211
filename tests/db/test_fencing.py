"""One engine at a time, through outages and full disks."""

import threading
from datetime import timedelta

import pytest
from sqlalchemy import event, text
from sqlalchemy.exc import DBAPIError, OperationalError

from support import wait_for
from tuner.db.database import Database, is_outage
from tuner.db.fencing import Fence, claim
from tuner.db.polling import Poller
from tuner.db.reading import queries
from tuner.db.tables import EngineRow
from tuner.db.writing import requests
from tuner.errors import ServiceError
from tuner.spec import loading

SPEC = loading.load_dict({"entrypoint": "a:b", "method": "grid", "description": "x" * 100_000})


def engine(database, holder, displaced=None):
    return Fence(database, claim(database, holder, [], can_grow=True), displaced)


def submit(session):
    return requests.submit(session, SPEC).id


def stored(database):
    with database.reading() as session:
        return list(session.scalars(queries.REVISIONS))


def test_a_second_engine_is_refused_while_the_first_lives(database):
    first, done = engine(database, "a"), threading.Event()

    def beat():
        while not done.wait(0.05):
            first.write(lambda session: None)

    (beating := threading.Thread(target=beat)).start()
    try:
        with pytest.raises(ServiceError, match=r"another engine is using this database \(a\)"):
            engine(database, "b")
    finally:
        done.set()
        beating.join()
    first.resign()
    engine(database, "b")


@pytest.mark.parametrize("successor", ["a", "b"])
def test_an_engine_that_has_been_replaced_can_write_nothing(database, successor):
    told = []
    first = engine(database, "a", lambda: told.append(True))
    if successor == "b":
        with database.writing() as session:
            session.get(EngineRow, 1).seen_at -= timedelta(minutes=1)
    second = engine(database, successor)
    with pytest.raises(ServiceError, match="taken over"):
        first.write(submit)
    first.resign()
    assert ([second.write(submit)], told) == (stored(database), [True])


def test_a_commit_whose_answer_is_lost_is_not_made_again(database, monkeypatch):
    fence, commit = engine(database, "a"), database.engine.dialect.do_commit

    def commit_and_lose_the_answer(connection):
        commit(connection)
        monkeypatch.undo()
        raise OperationalError("COMMIT", {}, ConnectionError())

    monkeypatch.setattr(database.engine.dialect, "do_commit", commit_and_lose_the_answer)
    assert [fence.write(submit), fence.write(submit)] == stored(database)


def test_a_database_that_has_lost_commits_is_not_taken_to_have_made_this_one(database):
    fence = engine(database, "a")
    fence.write(submit)
    with database.writing() as session:
        session.get(EngineRow, 1).commits = 0
    with pytest.raises(ServiceError, match="has 0 of this engine's 1 commits"):
        fence.write(submit)


@pytest.mark.parametrize(
    "statement", ["SELECT * FROM no_such_table", "SELECT no_such_column FROM sweeps", "SELEC"]
)
def test_an_error_that_cannot_pass_is_not_retried(database, statement):
    with pytest.raises(DBAPIError) as caught:
        engine(database, "a").write(lambda session: session.execute(text(statement)))
    assert not is_outage(caught.value)


def test_the_poller_sees_each_commit_and_outlives_its_connection(database):
    fence = engine(database, "a")
    poller = Poller(database, fence, queries.REVISIONS)
    assert poller.rows() == []
    first = fence.write(submit)
    assert [sweep for sweep, _ in poller.rows()] == [first]
    with database.engine.connect() as connection:
        driver = connection.connection.driver_connection
    driver.close()
    assert [sweep for sweep, _ in poller.rows()] == [first]


def test_a_write_waits_while_the_disk_is_full(tmp_path, caplog):
    database, pages = Database(tmp_path / "tuner.db"), [1]
    database.migrate()
    fence = engine(database, "a")
    event.listen(
        database.engine, "checkout", lambda raw, *_: raw.execute(f"PRAGMA max_page_count = {pages[0]}")
    )
    (writer := threading.Thread(target=fence.write, args=[submit])).start()
    wait_for(lambda: "disk is full" in caplog.text)
    assert stored(database) == []
    pages[0] = 10**6
    writer.join()
    with database.reading() as session:
        assert (len(stored(database)), session.scalar(text("PRAGMA integrity_check"))) == (1, "ok")
    database.close()
