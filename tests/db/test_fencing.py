"""One engine at a time, through outages and full disks."""

import threading
from datetime import timedelta

import pytest
from sqlalchemy import event, text
from sqlalchemy.exc import OperationalError

from support import wait_for
from tuner.db import queries, requests
from tuner.db.database import Database
from tuner.db.fencing import Fence, claim
from tuner.db.polling import Poller
from tuner.db.tables import EngineRow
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
    tenure, commit = engine(database, "a"), database.engine.dialect.do_commit

    def commit_and_lose_the_answer(connection):
        commit(connection)
        monkeypatch.undo()
        raise OperationalError("COMMIT", {}, ConnectionError())

    monkeypatch.setattr(database.engine.dialect, "do_commit", commit_and_lose_the_answer)
    assert [tenure.write(submit), tenure.write(submit)] == stored(database)


def test_the_lookout_sees_each_commit_and_outlives_its_connection(database):
    tenure = engine(database, "a")
    lookout = Poller(database, tenure, queries.REVISIONS)
    assert lookout.rows() == []
    first = tenure.write(submit)
    assert [sweep for sweep, _ in lookout.rows()] == [first]
    with database.engine.connect() as connection:
        driver = connection.connection.driver_connection
    driver.close()
    assert [sweep for sweep, _ in lookout.rows()] == [first]


def test_a_write_waits_while_the_disk_is_full(tmp_path, caplog):
    database, pages = Database(tmp_path / "tuner.db"), [1]
    database.migrate()
    tenure = engine(database, "a")
    event.listen(
        database.engine, "checkout", lambda raw, *_: raw.execute(f"PRAGMA max_page_count = {pages[0]}")
    )
    (writer := threading.Thread(target=tenure.write, args=[submit])).start()
    wait_for(lambda: "disk is full" in caplog.text)
    assert stored(database) == []
    pages[0] = 10**6
    writer.join()
    with database.reading() as session:
        assert (len(stored(database)), session.scalar(text("PRAGMA integrity_check"))) == (1, "ok")
    database.close()
