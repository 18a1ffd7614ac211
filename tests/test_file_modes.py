"""Other users of the machine can reach nothing that the service writes."""

import os
import stat
from dataclasses import replace

import pytest

import tuner
from support import wait_for
from tuner import home_lock
from tuner.artifacts import secrets
from tuner.artifacts.layout import Storage
from tuner.db.database import Database
from tuner.runtime.cache import cached
from tuner.service import file_modes, supervisor
from tuner.settings import Settings


@pytest.fixture
def settings(tmp_path):
    """A home that the user has made, under a umask that hides nothing."""
    before = os.umask(0)
    (tmp_path / "home").mkdir(0o755)
    yield Settings(tmp_path / "home")
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def modes(folder):
    return {path.name: mode(path) for path in folder.iterdir()}


def test_a_new_key_is_private(settings):
    (storage := Storage(settings.storage_root)).check()
    sealed = secrets.seal(storage.backend, {"KEY": "hush"})
    keys = settings.storage_root / "keys"
    assert (mode(keys), modes(keys)) == (0o700, {sealed["key"]: 0o600})


def test_the_database_and_the_locks_are_private_from_the_start(settings):
    database = Database(settings.database)
    file_modes.restrict_home(settings, database)
    database.migrate()
    with home_lock.for_service(settings.home, engine=True, api=True):
        found = modes(settings.home)
    database.close()
    assert {"tuner.db", "tuner.db-wal", "lock"} <= found.keys()
    assert set(found.values()) == {0o600}


def test_files_that_were_left_open_become_private_and_the_users_own_stay_as_they_are(settings):
    ours = ["tuner.db", "tuner.db-wal", "token", "service.log", "service.log.1", "lock", "runs.lock"]
    for name in (*ours, "notes.txt"):
        (settings.home / name).touch(0o644)
    (storage := Storage(settings.storage_root)).check()
    sealed = secrets.seal(storage.backend, {"KEY": "hush"})
    (key := settings.storage_root / "keys" / sealed["key"]).chmod(0o644)
    key.parent.chmod(0o755)

    file_modes.restrict_home(settings, Database(settings.database))
    file_modes.restrict_storage(settings)
    assert modes(settings.home) == dict.fromkeys(ours, 0o600) | {"storage": 0o700, "notes.txt": 0o644}
    assert (mode(settings.home), mode(key.parent), mode(key)) == (0o755, 0o700, 0o600)
    assert secrets.unseal(storage.backend, sealed) == {"KEY": "hush"}


@pytest.mark.parametrize(("root", "inside"), [(0o755, 0o700), (0o775, 0o770)], ids=["own", "a group's"])
def test_a_named_storage_keeps_its_mode_and_its_contents_are_open_only_to_its_writers(settings, root, inside):
    (folder := settings.home / "elsewhere").mkdir(root)
    for name in ("trials", "keys", "datasets"):
        (folder / name).mkdir(root)
    Storage(folder).check()
    file_modes.restrict_storage(replace(settings, storage=str(folder)))
    folders = {name: found for name, found in modes(folder).items() if name != "in-use"}
    assert folders == dict.fromkeys(["code", "trials", "sweeps"], inside) | {"keys": 0o700, "datasets": root}
    assert mode(folder) == root


def test_nothing_is_made_in_a_storage_whose_disk_is_away(settings):
    settings.storage_root.mkdir()
    file_modes.restrict_storage(settings)
    assert modes(settings.storage_root) == {}


def test_a_log_that_is_moved_aside_is_private(settings, monkeypatch):
    monkeypatch.setattr(supervisor, "_LOG_BYTES_KEPT", 1)
    settings.log_file.write_text("a line")
    supervisor._trim(settings.log_file, 0)
    assert mode(settings.home / "service.log.1") == 0o600


def test_no_cached_result_is_loaded_from_another_users_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    with cached.folder_set(tmp_path), pytest.raises(tuner.TrainingError, match="belongs to another user"):
        tuner.cached(lambda: 1)()


def test_a_running_service_has_nothing_open_and_keeps_nothing_of_its_own_in_rays_folder(service):
    service.submit("plain.py:environment").wait(120)
    storage, scratch = service.home / "storage", service.scratch
    found = modes(service.home) | {name: each for name, each in modes(storage).items() if name != "in-use"}
    assert {"tuner.db", "service.log", "token", "code"} <= found.keys()
    assert {name: oct(each) for name, each in found.items() if each & 0o077} == {}

    assert (mode(scratch), mode(scratch / "python")) == (0o700, 0o700)
    assert [name for name in modes(scratch / "ray") if not name.startswith("session_")] == []
    # A child that it is starting has its title for a moment.
    (raylet,) = wait_for(lambda: len(found := service.processes("--raylet_socket_name=")) == 1 and found)
    assert f"={scratch}/python " in " ".join(raylet.cmdline())
