"""Rows of the format 0005 are upgraded, on both databases."""

import json

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, select, text
from sqlalchemy import Table as Reflected

from tuner.db.reading import queries
from tuner.db.tables import Table
from tuner.db.writing import requests, writes
from tuner.spec import loading
from tuner.spec.sweep import SweepSpec

GRID = {"entrypoint": "a:b", "method": "grid"}


def store(session, **keys):
    sweep = requests.submit(session, loading.load_dict(GRID))
    sweep.spec = GRID | keys
    return sweep.id


def upgrade_from_0005(database):
    config = Config()
    config.set_main_option("script_location", "tuner.db:migrations")
    with database.engine.begin() as connection:
        tables = Table.metadata.tables
        stored = {name: connection.execute(select(tables[name])).all() for name in ("sweeps", "trials")}
        Table.metadata.drop_all(connection)
        connection.execute(text("DELETE FROM alembic_version"))
        config.attributes["connection"] = connection
        command.upgrade(config, "0005")
        for name, rows in stored.items():
            old = Reflected(name, MetaData(), autoload_with=connection, resolve_fks=False)
            for row in rows:
                values = {c: value for c, value in row._mapping.items() if value is not None and c in old.c}
                connection.execute(old.insert().values(values))
    database.migrate()


@pytest.fixture
def upgraded(database):
    """Returns the sweeps with these ids, as they are after the upgrade."""

    def upgraded(ids):
        upgrade_from_0005(database)
        with database.reading() as session:
            return [queries.sweep(session, sweep_id) for sweep_id in ids]

    return upgraded


def test_stored_sweeps_keep_the_defaults_that_they_had_and_all_that_they_stated(database, upgraded):
    parameters = {"z": {"values": [1.0, None, "\0é"]}, "a": {"values": [2, 1]}}
    first, second = {"name": "a"}, {"name": "b", "summary": "best"}
    cases = [
        ({"parameters": parameters}, "shared", []),
        ({"metric": first}, "shared", ["last"]),
        ({"metric": second, "workdir": "trial"}, "trial", ["best"]),
        ({"metric": first, "metrics": [first, second, {"name": "c"}]}, "shared", ["last", "best", "last"]),
        ({"elastic": True}, "trial", []),
        ({"elastic": True, "workdir": "shared"}, "shared", []),
    ]
    with database.writing() as session:
        ids = [store(session, **keys) for keys, _, _ in cases]

    sweeps = upgraded(ids)

    for sweep, (_, workdir, summaries) in zip(sweeps, cases, strict=True):
        spec = SweepSpec.model_validate(sweep.spec).to_json()
        for each in (sweep.spec, spec):
            objectives = each.get("metrics") or filter(None, [each.get("metric")])
            assert (each["workdir"], [metric["summary"] for metric in objectives]) == (workdir, summaries)
        assert sweep.only_retries is False
    assert json.dumps(sweeps[0].spec["parameters"]) == json.dumps(parameters)  # a grid runs in this order


def test_a_stored_fork_is_linked_to_its_source_unless_that_is_gone_or_it_is_a_replay(database, upgraded):
    with database.writing() as session:
        source, fork, replay, orphan = ids = [store(session) for _ in range(4)]
        writes.add_trial(session, source, 0, 0, {}, 1, id="first")
        pair = {"original": "fork", "rerun": "replay"}
        for sweep_id, name in ((fork, "fork"), (replay, "replay")):
            writes.add_trial(
                session, sweep_id, 0, 0, {}, 1, id=name, forked_from={"trial": "first"}, replay=pair
            )
        writes.add_trial(session, orphan, 0, 0, {}, 1, forked_from={"trial": "deleted"})

    links = [(sweep.source_id, sweep.source_trial_id) for sweep in upgraded(ids)]

    assert links == [(None, None), (source, "first"), (None, None), (None, None)]
