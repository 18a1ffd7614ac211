"""A home of each format in tests/homes is upgraded, and then continued."""

import runpy
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from alembic.script import ScriptDirectory

from support import ROOT, Service, command, events, local_outcome, outcome
from tuner.db.database import Database
from tuner.errors import ConflictError
from tuner.service.supervisor import storage_should_hold_files
from tuner.settings import Settings

HOMES = ROOT / "tests/homes"
FORMATS = sorted(path.parent.name for path in HOMES.glob("*/tuner.sql"))


def restore(name, home):
    shutil.copytree(HOMES / name, home)
    with closing(sqlite3.connect(home / "tuner.db")) as database:
        database.executescript((home / "tuner.sql").read_text())
    return home


def test_todays_format_is_among_them():
    assert ScriptDirectory(str(ROOT / "tuner/db/migrations")).get_current_head() in FORMATS


@pytest.mark.isolated
@pytest.mark.parametrize("name", FORMATS)
def test_a_stored_home_goes_on_as_if_nothing_had_happened(tmp_path, name):
    with Service(restore(name, tmp_path / "old"), 1) as service:
        (sweep,) = service.client.sweeps()
        assert [(trial.state, 0 < trial.step < 12) for trial in sweep.trials()] == [
            ("completed", False),
            ("paused", True),
        ]
        first = sweep.trials()[0]
        assert (first.value, first.data["code"]) == (first.metrics["weight"], sweep.spec["code"])
        if name < "0005":
            with pytest.raises(ConflictError, match="an older release"):
                sweep.trials()[1].fork(lr=3)
        trials = sweep.resume().wait(120).trials()
        train = runpy.run_path(HOMES / "train.py")["train"]
        assert [outcome(trial) for trial in trials] == [local_outcome(train, trial) for trial in trials]
        assert (len(trials), events(trials[1], "resumed")[0]["step"]) == (
            3,
            events(trials[1], "paused")[0]["step"],
        )
        assert [trial.exact for trial in trials] == [*[True if name >= "0003" else None] * 2, True]
        assert trials[0].replay().wait(120).matched


def test_a_newer_home_is_refused_untouched(tmp_path):
    home = restore(FORMATS[-1], tmp_path / "new")
    with closing(sqlite3.connect(home / "tuner.db")) as database, database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    before = {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}
    done = command(home, "serve", "--port", 0)
    assert (done.returncode, "from a newer Elastic Tuner" in done.stderr) == (1, True)
    after = {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}
    assert after == before | {home / "lock": b"", home / "api.lock": b""}


def test_an_emptied_storage_folder_is_taken_for_a_mount_point_and_a_deleted_one_is_not(tmp_path):
    settings = Settings(restore(FORMATS[-1], tmp_path / "old"))
    with closing(Database(settings.database)) as database:
        shutil.rmtree(settings.storage_root)
        assert not storage_should_hold_files(settings, database)
        assert storage_should_hold_files(replace(settings, storage=str(tmp_path / "disk/tuner")), database)
        settings.storage_root.mkdir()
        assert storage_should_hold_files(settings, database)
