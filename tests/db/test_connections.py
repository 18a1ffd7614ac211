"""The database works on a network file system, and behind a connection pooler."""

from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest
from sqlalchemy import text

from tuner.db.database import Database
from tuner.db.reading import queries
from tuner.db.writing import requests
from tuner.spec import loading


def test_sqlite_leaves_wal_when_its_folder_is_on_a_network_file_system(tmp_path, monkeypatch):
    for count, (kind, mode) in enumerate([("ext4", "wal"), ("nfs4", "truncate")], 1):
        mounts = [
            SimpleNamespace(mountpoint=str(tmp_path), fstype=kind),
            SimpleNamespace(mountpoint="/", fstype="nfs"),
        ]
        monkeypatch.setattr(psutil, "disk_partitions", lambda all, mounts=mounts: mounts)
        with closing(Database(tmp_path / "tuner.db")) as database:
            database.migrate()
            with database.writing() as session:
                requests.submit(session, loading.load_dict({"entrypoint": "a:b", "method": "grid"}))
                assert session.scalar(text("PRAGMA journal_mode")) == mode
                assert len(queries.sweeps(session, queries.Window(9)).rows) == count


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_no_statement_is_prepared_on_a_connection_that_a_pooler_may_hand_on(database):
    with database.reading() as session:
        for _ in range(10):
            queries.engine(session)
        assert session.scalar(text("SELECT count(*) FROM pg_prepared_statements")) == 0
