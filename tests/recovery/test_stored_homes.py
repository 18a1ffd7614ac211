"""A home of each format in tests/homes is upgraded, and then continued."""

import json
import runpy
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from alembic.script import ScriptDirectory
from sqlalchemy import select

from homes import stored
from homes.stored import HOMES
from support import ROOT, Service, command, events, local_outcome, outcome
from tuner.db.database import Database
from tuner.db.tables import SweepRow, Table
from tuner.errors import ConflictError
from tuner.service.supervisor import storage_should_hold_files
from tuner.settings import Settings
from tuner.spec.sweep import SweepSpec

FORMATS = sorted(path.parent.name for path in HOMES.glob("*/tuner.sql"))
WITH_FILES = [(name, sweep) for name in FORMATS for sweep in stored.read(name, "undisturbed.json")]
OLDER_TRAINERS = [("0005-files", "lightning"), ("0005-files", "transformers")]


def restore(name, home):
    stored.restore(name, home, home.parent / "submitter").rename(home / "tuner.db")
    return home


def stored_specs(file):
    with closing(sqlite3.connect(file)) as database:
        return {key: json.loads(spec) for key, spec in database.execute("SELECT id, spec FROM sweeps")}


def copy_rows(source, target):
    """Without their serial numbers, which the target gives anew in the same order."""
    with source.reading() as reading, target.writing() as writing:
        for table in (table for table in Table.metadata.sorted_tables if table.name != "engine"):
            columns = [column for column in table.columns if column is not table.autoincrement_column]
            for row in reading.execute(select(*columns).order_by(*table.primary_key)).mappings():
                writing.execute(table.insert().values(**row))


@pytest.fixture(scope="module")
def later_homes(tmp_path_factory):
    """One service for all homes but the oldest, each upgraded on its own. Also their sweeps, by name."""
    home, ids = tmp_path_factory.mktemp("homes"), {}
    with closing(Database(home / "tuner.db")) as together:
        together.migrate()
        for name in FORMATS[1:]:
            file = stored.restore(name, home, tmp_path_factory.mktemp("submitter"))
            ids[name] = list(stored_specs(file))
            with closing(Database(file)) as database:
                database.migrate()
                copy_rows(database, together)
    with Service(home, 1) as service:
        sweeps = {sweep.id: sweep for sweep in service.client.sweeps()}
        yield {(name, sweeps[key].name): sweeps[key] for name in ids for key in ids[name]}


def test_todays_format_is_among_them():
    assert ScriptDirectory(str(ROOT / "tuner/db/migrations")).get_current_head() in FORMATS


@pytest.mark.parametrize("name", FORMATS)
def test_a_stored_sweep_keeps_its_settings(tmp_path, name):
    file = restore(name, tmp_path / "old") / "tuner.db"
    before = stored_specs(file)
    with closing(Database(file)) as database:
        database.migrate()
        with database.reading() as session:
            after = {row.id: SweepSpec.model_validate(row.spec) for row in session.scalars(select(SweepRow))}
    assert after.keys() == before.keys() != set()
    for key, spec in before.items():
        # The older homes lack these keys.
        expected = {"workdir": "shared"} | spec
        if "metric" in spec and name < "0006":
            expected["metric"] = {"summary": "last"} | spec["metric"]
        assert part_of(after[key].to_json(), like=expected) == expected


def part_of(value, like):
    """Leaves out the keys that later releases have added."""
    is_nested = isinstance(value, dict) and isinstance(like, dict)
    return {key: part_of(value.get(key), like[key]) for key in like} if is_nested else value


def check_goes_on_as_if_nothing_had_happened(name, sweep):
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
    train = runpy.run_path(str(HOMES / "train.py"))["train"]
    assert [outcome(trial) for trial in trials] == [local_outcome(train, trial) for trial in trials]
    assert (len(trials), events(trials[1], "resumed")[0]["step"]) == (
        3,
        events(trials[1], "paused")[0]["step"],
    )
    assert [trial.exact for trial in trials] == [*[True if name >= "0003" else None] * 2, True]
    assert trials[0].replay().wait(120).matched


@pytest.mark.isolated
def test_a_service_upgrades_the_oldest_home_and_goes_on(tmp_path):
    with Service(restore(FORMATS[0], tmp_path / "old"), 1) as service:
        check_goes_on_as_if_nothing_had_happened(FORMATS[0], *service.client.sweeps())


@pytest.mark.isolated
@pytest.mark.parametrize("name", FORMATS[1:])
def test_a_stored_home_goes_on_as_if_nothing_had_happened(later_homes, name):
    check_goes_on_as_if_nothing_had_happened(name, later_homes[name, "train.py:train"])


@pytest.mark.isolated
@pytest.mark.parametrize(("name", "kind"), [each for each in WITH_FILES if each not in OLDER_TRAINERS])
def test_a_paused_trial_goes_on_with_the_files_that_it_had(later_homes, tmp_path, name, kind):
    sweep = later_homes[name, kind]
    paused = sweep.trials()[-1]
    assert (paused.state, paused.step) == ("paused", 6)
    sweep.resume().wait(200)
    assert stored.results(sweep, tmp_path) == stored.read(name, "undisturbed.json")[kind], paused.logs()
    assert [(event["type"], event["step"]) for event in events(paused, "resumed", "restarted")] == [
        ("resumed", 6)
    ]
    assert paused.refresh().exact
    if kind == "own":
        assert "deleted.txt exists: False" in paused.logs()


@pytest.mark.isolated
@pytest.mark.parametrize(("name", "kind"), OLDER_TRAINERS)
def test_a_trainer_that_an_earlier_release_paused_goes_on_with_its_own_loader(
    later_homes, tmp_path, name, kind
):
    sweep = later_homes[name, kind]
    [paused], [before] = sweep.trials(), stored.read(name, "undisturbed.json")[kind]
    [after] = stored.results(sweep.resume().wait(200), tmp_path)
    assert (after["state"], after["digest"]) == ("completed", before["digest"]), paused.logs()
    assert after["files"].keys() == before["files"].keys()
    found = events(paused, "resumed", "restarted", "rules_changed")
    assert [(event["type"], event["step"]) for event in found] == [("resumed", 6), ("rules_changed", 6)]
    old, weights = (np.array(each["files"]["out/weights.txt"].split(), float) for each in (before, after))
    assert (len(weights), list(weights[:6])) == (12, list(old[:6]))
    # With a momentum of 0.5, these are the means of the last six batches, of 8 rows from 0 to 31.
    moves = -np.diff(weights)
    means = (moves[5:] - moves[4:-1] / 2) / 2
    assert all((means >= 3.5) & (means <= 27.5))
    assert sum(means[2:]) * 8 == sum(range(32))


def test_a_newer_home_is_refused_untouched(tmp_path):
    home = restore(FORMATS[-1], tmp_path / "new")
    with closing(sqlite3.connect(home / "tuner.db")) as database, database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    before = {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}
    done = command(home, "serve", "--port", 0)
    assert (done.returncode, "from a newer Elastic Tuner" in done.stderr) == (1, True)
    after = {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}
    assert after == before | {home / name: b"" for name in ("lock", "api.lock", "service.log")}


def test_an_emptied_storage_folder_is_taken_for_a_mount_point_and_a_deleted_one_is_not(tmp_path):
    settings = Settings(restore(FORMATS[-1], tmp_path / "old"))
    with closing(Database(settings.database)) as database:
        shutil.rmtree(settings.storage_root)
        assert not storage_should_hold_files(settings, database)
        assert storage_should_hold_files(replace(settings, storage=str(tmp_path / "disk/tuner")), database)
        settings.storage_root.mkdir()
        assert storage_should_hold_files(settings, database)
