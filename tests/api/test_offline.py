"""Reading the results in TUNER_HOME while no service runs."""

import asyncio
import io
import socket
import tracemalloc
from contextlib import closing

import psutil
import pytest
from sqlalchemy import text

import tuner
from tuner import home_lock
from tuner.artifacts import layout
from tuner.db.database import Database
from tuner.db.writing import requests, writes
from tuner.settings import Settings
from tuner.spec import loading

CHECKPOINT_BYTES = 64 * 2**20


@pytest.fixture
def client(monkeypatch):
    """A client of a TUNER_HOME that holds one sweep, named `stored`, whose trial has a large checkpoint."""
    settings = Settings.from_environment()
    settings.home.mkdir()
    with closing(Database(settings.database)) as database:
        database.migrate()
        with database.writing() as session:
            loaded = loading.load_dict({"name": "stored", "entrypoint": "a:b", "method": "grid"})
            trial = writes.add_trial(session, requests.submit(session, loaded).id, 0, 0, {}, 1)
            trial.checkpoint = "final.pt"
    (folder := settings.storage_root / layout.trial_folder(trial.id)).mkdir(parents=True)
    with (folder / "final.pt").open("wb") as file:
        file.truncate(CHECKPOINT_BYTES)
    # A port that is bound but not listening refuses connections, so the client cannot reach a real service.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr("tuner.client.transport.DEFAULT_PORT", closed.getsockname()[1])
        with tuner.Client(retries=0) as client:
            yield client


def listening_ports():
    return {each.laddr.port for each in psutil.Process().net_connections() if each.status == "LISTEN"}


def test_reads_work_without_opening_a_port_and_writes_fail(client):
    before = listening_ports()
    sweep = client.find("stored")
    assert [trial.number for trial in sweep.trials()] == [0]
    assert listening_ports() <= before
    with pytest.raises(tuner.NotFoundError):
        client.sweep("missing")
    for action in (sweep.cancel, sweep.wait):
        with pytest.raises(tuner.UnreachableError, match="tuner serve"):
            action()


def test_reads_work_inside_a_running_event_loop_as_in_a_notebook(client):
    async def cell():
        return [sweep.name for sweep in client.sweeps()]

    assert asyncio.run(cell()) == ["stored"]


def test_a_checkpoint_is_downloaded_without_being_held_in_memory(client, tmp_path):
    trial = client.find("stored/0")
    tracemalloc.start()
    try:
        saved = trial.download(tmp_path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert saved.stat().st_size == CHECKPOINT_BYTES
    assert peak < CHECKPOINT_BYTES / 4


def test_a_download_that_fails_halfway_raises_and_saves_nothing(client, tmp_path, monkeypatch):
    class FailingFile(io.BytesIO):
        def read(self, size):
            if self.tell():
                raise OSError("the disk failed")
            return super().read(10)

    monkeypatch.setattr("tuner_api.routes.trials._open_checkpoint", lambda *_: FailingFile(bytes(20)))
    with pytest.raises(tuner.ServiceError, match="cannot read the results"):
        client.find("stored/0").download(tmp_path / "best.pt")
    assert not (tmp_path / "best.pt").exists()


def test_a_url_that_a_killed_service_left_behind_is_not_tried(client):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        Settings.from_environment().url_file.write_text(f"http://127.0.0.1:{listener.getsockname()[1]}")
        with tuner.Client(timeout=1, retries=0) as later:
            assert [sweep.name for sweep in later.sweeps()] == ["stored"]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_client_finds_a_service_that_starts_on_its_home_later(client, api):
    settings = Settings.from_environment()
    api.submit(name="served")
    assert [sweep.name for sweep in client.sweeps()] == ["stored"]
    with home_lock.for_service(settings.home, engine=False, api=True):
        settings.url_file.write_text(api.url)
        settings.token_file.write_text("secret")
        assert [sweep.name for sweep in client.sweeps()] == ["served"]


def test_the_database_is_not_migrated_under_a_running_engine(client):
    settings = Settings.from_environment()
    with closing(Database(settings.database)) as database, database.writing() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '0002'"))
    with (
        home_lock.for_service(settings.home, engine=True, api=False),
        pytest.raises(tuner.ServiceError, match="older Elastic Tuner is using the database"),
    ):
        client.sweeps()
