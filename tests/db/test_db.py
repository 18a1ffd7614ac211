import itertools
import math
import random
import threading

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from sqlalchemy import MetaData, func, select, text
from sqlalchemy import Table as Reflected

from tuner.db.database import Database
from tuner.db.reading import queries, ranking, retention
from tuner.db.tables import Table
from tuner.db.writing import requests, results, writes
from tuner.errors import ConflictError, InputError, ServiceError
from tuner.forking import long_logs
from tuner.runtime.protocol import Reported
from tuner.spec import loading
from tuner.spec.policies import Metric
from tuner.states import TRANSITIONS, Request, State

SPEC = loading.load_dict({"entrypoint": "a:b", "method": "random", "run_cap": 99})


@pytest.fixture
def session(database):
    with database.writing() as session:
        yield session


def add_trial(session, sweep, state=State.RUNNING, values=(), goal="maximize"):
    trial = writes.add_trial(
        session, sweep.id, sum(queries.trial_counts(session, sweep.id).values()), 0, {}, 1
    )
    reports = [Reported(number, number, {"m": value}) for number, value in enumerate(values)]
    results.add_reports(session, trial, reports, Metric(name="m", goal=goal))
    trial.state = state
    session.flush()
    return trial


def test_migrations_build_exactly_the_declared_tables(database):
    database.migrate()
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Table.metadata) == []
        assert connection.dialect.name != "sqlite" or connection.scalar(text("PRAGMA journal_mode")) == "wal"


def test_a_trial_of_the_release_gets_its_value_and_code_but_no_claim_to_be_exact(database):
    with database.writing() as session:
        sweep = requests.submit(session, SPEC)
        trial, sweep.code = add_trial(session, sweep, values=[3], goal="minimize"), "digest"
    config = Config()
    config.set_main_option("script_location", "tuner.db:migrations")
    with database.engine.begin() as connection:
        stored = {
            name: connection.execute(select(Table.metadata.tables[name])).one()
            for name in ("sweeps", "trials")
        }
        Table.metadata.drop_all(connection)
        connection.execute(text("DELETE FROM alembic_version"))
        config.attributes["connection"] = connection
        command.upgrade(config, "0002")
        for name, row in stored.items():
            old = Reflected(name, MetaData(), autoload_with=connection, resolve_fks=False)
            values = {c: value for c, value in row._mapping.items() if value is not None and c in old.c}
            connection.execute(old.insert().values(values))
    database.migrate()
    with database.reading() as session:
        upgraded = queries.trial(session, trial.id)
        assert (upgraded.state, upgraded.exact, upgraded.gpu_model) == (State.RUNNING, None, None)
        assert (upgraded.value, upgraded.code, upgraded.feasible, upgraded.repeat) == (3, "digest", True, 0)


def test_a_newer_database_is_refused_untouched(database):
    with database.writing() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(ServiceError, match="newer"):
        database.migrate()
    with database.reading() as session:
        assert session.scalar(text("SELECT version_num FROM alembic_version")) == "9999"


def test_a_database_that_cannot_be_opened_says_so(tmp_path):
    (tmp_path / "junk").write_text("not a database " * 100)
    with pytest.raises(ServiceError, match="not a database"):
        Database(tmp_path / "junk").migrate()
    with pytest.raises(InputError, match="TUNER_DATABASE_URL"):
        Database("nonsense")


def test_states_change_only_as_the_table_allows(session):
    sweep = requests.submit(session, SPEC)
    for source, target in itertools.product(State, State):
        trial = add_trial(session, sweep, source)
        if target in TRANSITIONS.get(source, ()):
            writes.move(session, trial, target)
            assert (trial.state, trial.ended_at is not None) == (target, target.ended)
        else:
            with pytest.raises(ConflictError):
                writes.move(session, trial, target)
            assert trial.state is source


def test_a_move_is_judged_by_the_database_and_not_by_a_stale_row(session):
    trial = add_trial(session, requests.submit(session, SPEC))
    session.flush()
    session.execute(text("UPDATE trials SET state = 'cancelled'"))
    assert trial.state is State.RUNNING
    with pytest.raises(ConflictError, match="is cancelled"):
        writes.move(session, trial, State.COMPLETED)


def test_reports_that_are_stored_together_count_as_they_would_one_by_one(session):
    trial = add_trial(session, sweep := requests.submit(session, SPEC))
    reports = [Reported(index, 0, {"m": value}) for index, value in [(0, 9), (1, 2), (1, 3)]]
    results.add_reports(session, trial, reports, Metric(name="m", goal="maximize", target=5))
    assert (trial.reports, trial.metrics, trial.score, sweep.target_reached_by) == (2, {"m": 2}, 2, 0)


def test_a_repeated_report_is_dropped(session):
    trial = add_trial(session, requests.submit(session, SPEC), values=[1, 2])
    results.add_reports(session, trial, [Reported(0, 0, {"m": 7})], None)
    results.add_reports(session, trial, [Reported(2, 5, {"n": math.inf})], None)
    stored = queries.reports(session, trial.id, queries.Window(9)).rows
    assert [report.metrics for report in stored] == [{"m": 1}, {"m": 2}, {"n": "Infinity"}]
    assert trial.metrics == {"m": 2, "n": "Infinity"}


@pytest.mark.parametrize(
    ("goal", "trials", "best"),
    [
        ("maximize", [("completed", [9, 1]), ("completed", [0, 2]), ("pruned", [5]), ("running", [6])], 1),
        ("minimize", [("completed", [0, 3]), ("completed", [2]), ("completed", [2])], 1),
        ("maximize", [("pruned", [5]), ("running", [6]), ("running", [])], 1),
        ("maximize", [("completed", [9, math.nan]), ("completed", [-math.inf])], 1),
        ("minimize", [("completed", [math.inf]), ("completed", [1e308])], 1),
        ("minimize", [("completed", [math.nan]), ("pruned", [math.nan])], None),
    ],
)
def test_the_best_trial(session, goal, trials, best):
    sweep = requests.submit(session, SPEC)
    for state, values in trials:
        add_trial(session, sweep, State(state), values, goal)
    found = ranking.best_trial(session, sweep)
    assert (found and found.number) == best


@pytest.mark.parametrize("longest", [5, 60, 1500])
def test_a_long_log_keeps_its_start_and_its_end_and_a_reader_is_told_of_each_gap(
    session, monkeypatch, longest
):
    for module in (writes, long_logs):
        for name, length in {"MAX_LOG_LENGTH": 500, "START_LENGTH": 400, "END_LENGTH": 50}.items():
            monkeypatch.setattr(module, name, length)
    monkeypatch.setattr(writes, "_MIDDLE_OF_LOG", "|")
    sweep = requests.submit(session, SPEC)
    trial, other = add_trial(session, sweep), add_trial(session, sweep)
    rng, whole, followed, cursor, now = random.Random(0), "", "", 0, 0
    limit = long_logs.OutputLimit(lambda: now)
    for left in reversed(range(300)):
        text = "".join(chr(0x20000 + (len(whole) + n) % 50_000) for n in range(rng.randint(1, longest)))
        whole, now = whole + text, now + rng.random()
        if not (sent := limit.take(text, is_last=not left)):
            continue
        writes.add_output(session, trial, sent)
        writes.add_output(session, other, "." * (left > 290))
        start, note, end = queries.log(session, trial.id)[0].partition("|")
        assert len(start + note + end) == trial.log_length <= 500
        assert (start, note) == ((whole, "") if len(whole) <= 500 else (whole[:400], "|"))
        assert whole.endswith(end)
        assert len(end) >= 50 or not note
        if rng.random() < 0.3 or not left:
            more, cursor = queries.log(session, trial.id, cursor)
            followed += more
    assert all(piece in whole for piece in followed.split("|"))
    assert (followed[:400], followed[-50:]) == (whole[:400], whole[-50:])
    assert set(queries.log(session, other.id)[0]) == {"."}


def test_past_the_limit_a_process_sends_the_end_of_its_output_once_a_second():
    now, end = 0, long_logs.END_LENGTH
    limit = long_logs.OutputLimit(lambda: now)
    assert [len(limit.take("a" * 6 * end)) for _ in range(5)] == [6 * end, 6 * end, end, 0, 0]
    assert limit.take("last line") == ""
    now = 1
    assert limit.take("") == "a" * (end - 9) + "last line"
    assert limit.take("more", is_last=True) == "more"


def test_every_request_raises_the_revision_that_the_engine_polls(session):
    sweep = requests.submit(session, SPEC)
    trial = add_trial(session, sweep)
    requests.request_trial(session, trial.id, Request.PAUSE)
    requests.pin(session, trial.id, 2)
    requests.request_sweep(session, sweep.id, Request.CANCEL)
    assert dict(session.execute(queries.REVISIONS).all()) == {sweep.id: 3}
    assert (sweep.state, trial.state) == (State.QUEUED, State.RUNNING)


def test_deleting_a_sweep_leaves_no_row_behind(session):
    sweep = requests.submit(session, SPEC)
    trial = add_trial(session, sweep, values=[1])
    writes.add_output(session, trial, "text")
    writes.add_verdict(session, trial.id, 1, 1.0, pruned=False)
    with pytest.raises(ConflictError, match="cancel it"):
        requests.delete(session, sweep.id)
    writes.fail_sweep(session, sweep.id, "why")
    assert requests.delete(session, sweep.id) == ([trial.id], [])
    session.flush()
    assert {
        session.scalar(select(func.count()).select_from(table)) for table in Table.metadata.sorted_tables
    } == {0}


def test_an_open_reader_does_not_hold_up_writers_nor_they_fail_each_other(database):
    def submit_some():
        for _ in range(10):
            with database.writing() as session:
                requests.submit(session, SPEC)

    with database.reading() as reader:
        assert dict(reader.execute(queries.REVISIONS).all()) == {}
        writers = [threading.Thread(target=submit_some) for _ in range(4)]
        for writer in writers:
            writer.start()
        for writer in writers:
            writer.join()
    with database.reading() as reader:
        assert len(dict(reader.execute(queries.REVISIONS).all())) == 40


def test_retention_keeps_the_best_and_every_checkpoint_that_a_trial_still_needs(session):
    sweep = requests.submit(session, SPEC)
    ranked = [
        ("completed", [5]),
        ("completed", [1]),
        ("pruned", [9]),
        ("failed", []),
        ("completed", [math.nan]),
    ]
    ranked[3:] = reversed(ranked[3:])
    ended = [add_trial(session, sweep, State(state), values) for state, values in ranked]
    needed = [add_trial(session, sweep, state, [0]) for state in (State.PAUSED, State.RUNNING, State.QUEUED)]
    for trial in ended + needed:
        trial.checkpoint = "final.pt"
    specs = [SPEC.spec.model_copy(update={"keep_checkpoints": keep}) for keep in (5, 4, 3, 2, 1)]
    assert [retention.expire(session, sweep.id, spec) for spec in specs] == [
        [],
        *([trial.id] for trial in reversed(ended[1:])),
    ]
    assert [trial for trial in ended + needed if trial.checkpoint] == [
        ranking.best_trial(session, sweep),
        *needed,
    ]


def test_any_text_and_any_score_can_be_stored(database):
    with database.writing() as session:
        trial = add_trial(session, requests.submit(session, SPEC), values=[math.inf])
        trial.params, trial.error = {"a\0": "\0"}, "nul \0, half \ud800"
    with database.reading() as session:
        again = queries.trial(session, trial.id)
        assert (again.params, again.error, again.score) == ({"a\0": "\0"}, "nul \ufffd, half ?", math.inf)
