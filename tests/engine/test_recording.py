import pytest

from tuner.db.database import Database
from tuner.db.reading import queries
from tuner.db.writing import requests, writes
from tuner.engine.controller import recording
from tuner.engine.controller.loading import start
from tuner.runtime.protocol import Conditions, Progress, Reported, RulesChanged, Saved, Stored
from tuner.spec import loading
from tuner_api.insight import series


def test_a_trial_keeps_its_first_conditions_and_notes_a_change_on_resuming(tmp_path):
    database = Database(tmp_path / "tuner.db")
    database.migrate()
    loaded = loading.load_dict({"entrypoint": "a:b", "method": "grid"})
    with database.writing() as session:
        trial = writes.add_trial(session, requests.submit(session, loaded).id, 0, 0, {}, 1)
        starts = [Conditions({"torch": version, "threads": 1}) for version in ("2.0", "2.0", "2.1")]
        recording.record(session, trial, loaded.spec, starts, 0)
        (event,) = queries.events(session, trial.id, queries.Window(9)).rows
    database.close()
    assert trial.conditions == {"torch": "2.0", "threads": 1}
    assert (event.type, "torch changed from 2.0 to 2.1" in event.reason) == ("conditions_changed", True)


@pytest.fixture
def stored(database):
    loaded = loading.load_dict({"entrypoint": "a:b", "method": "grid", "metric": {"name": "m", "target": 1}})
    with database.writing() as session:
        trial = writes.add_trial(session, requests.submit(session, loaded).id, 0, 0, {}, numerics=7)
        writes.start_trial(session, trial, 1, "")
        yield session, loaded.spec, trial


def test_a_change_of_rules_has_the_checkpoints_step_although_the_trial_has_gone_on(stored):
    session, spec, trial = stored
    recording.record(session, trial, spec, [Progress(7), RulesChanged(6, "why")], 0)
    event = queries.events(session, trial.id, queries.Window(9)).rows[-1]
    assert (event.type, event.step, trial.step) == ("rules_changed", 6, 7)


def test_a_trial_runs_under_the_numerics_that_it_began_with(stored):
    session, spec, trial = stored
    assert start(session, spec, trial, nccl=False, is_new=False).launch.job.numerics == 7


@pytest.mark.parametrize(
    ("saved", "step", "reports", "where"),
    [([], 0, 0, "from the beginning"), ([Saved("step-3.pt")], 3, 1, "checkpoint, at step 3")],
)
def test_a_trial_resumes_at_its_checkpoints_step_and_without_one_drops_its_results(
    stored, saved, step, reports, where
):
    session, spec, trial = stored
    recording.record(
        session, trial, spec, [Reported(0, 2, {"m": 0.5}), Stored("a", 1, 0), *saved, Progress(9)], 0
    )
    writes.requeue_abandoned(session)
    writes.start_trial(session, trial, 1, "")
    _, interrupted, resumed = queries.events(session, trial.id, queries.Window(9)).rows
    assert (interrupted.step, where in interrupted.reason, resumed.step) == (9, True, step)
    assert len(queries.reports(session, trial.id, queries.Window(9)).rows) == trial.reports == reports
    left = trial.metrics, trial.files, trial.score, queries.sweep(session, trial.sweep_id).target_reached_by
    assert left == (({"m": 0.5}, {"a": 1}, -0.5, 0) if saved else ({}, {}, None, None))


def test_the_pages_curve_shows_only_the_run_that_is_stored(stored):
    session, spec, trial = stored
    for value in (0.9, 0.1):
        writes.requeue_abandoned(session)
        writes.start_trial(session, trial, 1, "")
        recording.record(session, trial, spec, [Reported(0, 1, {"m": value})], 0)
        assert [each.value for each in series.curve(session, trial.id, trial.reports, "m").points] == [value]
