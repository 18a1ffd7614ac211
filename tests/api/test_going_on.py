"""What a sweep runs, and what it says, after it has been retried, extended, rerun or forked."""

import math
import re

import pytest

import tuner
from tuner.cli import again
from tuner.db.reading import queries
from tuner.db.tables import EngineRow
from tuner.db.writing import results, writes
from tuner.engine.controller.sweep_state import SweepState
from tuner.errors import ConflictError, InputError
from tuner.runtime.protocol import Reported
from tuner.spec.policies import Metric
from tuner.states import State

TWELVE = {"parameters": {"x": {"min": 0, "max": 11}}, "metric": {"name": "loss"}}
only_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture
def client(api, monkeypatch):
    monkeypatch.setenv("TUNER_URL", api.url)
    monkeypatch.setenv("TUNER_TOKEN", "secret")
    with tuner.Client() as client:
        yield client


def part(api, address, element):
    """The HTML of the page's element with this id, or nothing."""
    found = re.search(rf'<(\w+) id="{element}".*?</\1>', api.http.get(address).text, re.DOTALL)
    return found[0] if found else ""


def end(api, trial_id, state, reason="", loss=None):
    with api.database.writing() as session:
        trial = queries.trial(session, trial_id)
        if loss is not None:
            results.add_reports(session, trial, [Reported(0, 1, {"loss": loss})], Metric(name="loss"))
        writes.stop_trial(session, trial, state, reason)


def engine_would_start(api, sweep):
    """Let the coordinator's view of the sweep act on what is stored, and return its number of new trials."""
    with api.database.writing() as session:
        state = SweepState(queries.sweep(session, sweep.id))
        state.refresh(session)
    sweep.refresh()
    return state.to_create


@pytest.fixture
def stopped(api, client):
    """A sweep that has stopped at `max_failures`, after 2 of its 12 trials."""
    sweep = client.sweep(api.submit(max_failures=2, **TWELVE))
    for number in range(2):
        end(api, api.add_trial(sweep.id, number, {"x": number}), State.FAILED, "first cause")
    assert (engine_would_start(api, sweep), sweep.state) == (0, "failed")
    return sweep


@pytest.mark.parametrize("mended", [1, 2])
def test_retrying_single_trials_leaves_the_unstarted_ones_to_a_retry_of_the_sweep(
    api, stopped, mended, capsys
):
    for trial in stopped.trials()[:mended]:
        again.retry(trial.id, None, wait=False, json=False)
        assert "also runs the 10 that never started" in " ".join(capsys.readouterr().out.split())
        assert (engine_would_start(api, stopped), stopped.state) == (0, "queued")
        end(api, trial.id, State.COMPLETED, loss=1)
        assert (engine_would_start(api, stopped), stopped.state) == (0, "completed")
    assert (stopped.data["planned_trials"], stopped.data["held_trials"]) == (12, 10)
    assert "retry the sweep to start the remaining 10 of its 12 trials" in stopped.reason
    assert 'id="act-retry"' in api.http.get(f"/sweeps/{stopped.id}").text

    stopped.retry()

    assert (engine_would_start(api, stopped), stopped.reason, stopped.data["held_trials"]) == (10, None, 0)


@only_sqlite
def test_a_trial_that_is_retried_while_its_sweep_runs_holds_nothing_back(api, client):
    sweep = client.sweep(api.submit(**TWELVE))
    end(api, api.add_trial(sweep.id), State.FAILED)
    sweep.trials()[0].retry()
    assert engine_would_start(api, sweep) == 11


@only_sqlite
def test_a_sweep_that_reached_its_target_keeps_its_plan_and_its_reason_through_a_retry(api, stopped):
    first, second = (trial.retry() for trial in stopped.trials())
    for trial in (first, second):
        end(api, trial.id, State.COMPLETED, loss=1)
    with api.database.writing() as session:
        queries.sweep(session, stopped.id).target_reached_by = 1
    assert (engine_would_start(api, stopped), stopped.reason) == (0, "trial 1 reached the metric's target")
    assert (stopped.data["planned_trials"], stopped.data["held_trials"]) == (12, 0)
    with pytest.raises(ConflictError, match="no failed trial"):
        stopped.retry()
    assert engine_would_start(api, stopped.extend(3)) == 3


def test_the_failures_are_those_of_the_trials_that_are_failed_now(api, stopped):
    page = f"/sweeps/{stopped.id}"
    for cause in ("first cause", "second cause"):
        for trial in stopped.retry().trials():
            end(api, trial.id, State.FAILED, cause)
        assert re.findall(r">(\d+) trials?</a>: <code>(.*?)<", part(api, page, "failures")) == [("2", cause)]
    for trial in stopped.retry().trials():
        end(api, trial.id, State.COMPLETED, loss=1)
    assert part(api, page, "failures") == ""


@only_sqlite
@pytest.mark.parametrize(
    ("keys", "columns", "more", "new", "effect"),
    [
        (
            {},
            {"state": State.CANCELLED},
            {"trials": 1},
            1,
            "1 more trial, for 7 in all. It had planned 12, and 5 of those will not run.",
        ),
        (
            {"run_cap": 6, "parameters": {"x": {"min": 0, "max": 7}}},
            {"state": State.COMPLETED},
            {"trials": 10},
            2,
            "2 more trials, for 8 in all. The grid has no more points.",
        ),
        ({"run_cap": 8}, {}, {"trials": 1}, 3, "3 more trials, for 9 in all."),
        (
            {"time_budget": "10m"},
            {"state": State.COMPLETED, "seconds": 600},
            {"time": "5m"},
            6,
            "6 more trials, for 12 in all. "
            "Its time budget grows to 15 min, so it stops after at most 5 min more.",
        ),
    ],
)
def test_an_extension_runs_what_the_dialog_and_the_command_say(
    api, client, capsys, keys, columns, more, new, effect
):
    sweep, effect = client.sweep(api.submit(**TWELVE | keys)), f"The sweep will start {effect}"
    for number in range(6):
        api.add_trial(sweep.id, number, state=State.COMPLETED)
    with api.database.writing() as session:
        for name, value in columns.items():
            setattr(queries.sweep(session, sweep.id), name, value)
    before = sweep.refresh().data
    assert api.http.get(f"/sweeps/{sweep.id}/extension", params=more).json() == {"effect": effect}
    assert sweep.refresh().data == before

    again.extend(sweep.id, more.get("trials", 0), more.get("time"), None, json=False)

    assert " ".join(capsys.readouterr().out.split()).endswith(effect)
    assert (engine_would_start(api, sweep), sweep.time_budget) == (new, 900 if "time" in more else None)


def test_a_fork_may_change_a_swept_setting_of_its_training_method(api, client):
    sync = {"type": "local_sgd", "period": {"values": [2, 4]}, "warmup_steps": {"values": [0, 9]}}
    saved = {"step": 3, "checkpoint": "final.pt", "checkpoint_reports": 0}
    params = {"sync.period": 2, "sync.warmup_steps": 0}
    trial = client.trial(api.add_trial(api.submit(sync=sync), 0, params, **saved))
    (folder := api.storage / "trials" / trial.id).mkdir(parents=True)
    (folder / "final.pt").touch()

    fork = trial.fork(sync={"period": 16})
    assert fork.trials()[0].params == params | {"sync.period": 16}
    assert fork.spec["sync"]["period"]["value"] == 16
    for changes, message in (
        ({"period": 0}, "a whole number, 1 or more"),
        ({"warmup_steps": 9}, "begin again"),
    ):
        with pytest.raises(InputError, match=message):
            trial.fork(sync=changes)


def test_reruns_and_forks_are_linked_both_ways_until_one_end_is_deleted(api, client):
    source = client.sweep(api.submit(name="<b>first", run_cap=2, **TWELVE))
    saved = {"step": 3, "checkpoint": "final.pt", "checkpoint_reports": 0}
    other, forked = (api.add_trial(source.id, number, {"x": number}, **saved) for number in range(2))
    for trial_id in (other, forked):
        end(api, trial_id, State.COMPLETED, loss=1)
    (api.storage / "trials" / forked).mkdir(parents=True)
    (api.storage / "trials" / forked / "final.pt").touch()

    rerun, fork = source.rerun(), client.trial(forked).fork()

    of_rerun = {"kind": "rerun", "trial_id": None, "trial_number": None}
    of_fork = {"kind": "fork", "trial_id": forked, "trial_number": 1}
    links = [(rerun, of_rerun), (fork, of_fork)]
    assert source.refresh().derived == [link | {"id": made.id, "name": made.name} for made, link in links]
    for made, link in links:
        assert made.source == link | {"id": source.id, "name": "<b>first"}
        assert f'href="/sweeps/{source.id}">&lt;b&gt;first<' in part(api, f"/sweeps/{made.id}", "about")
        assert f'href="/sweeps/{made.id}"' in part(api, f"/sweeps/{source.id}", "derived")
    of_its_trial = f"/trials/{fork.trials()[0].id}"
    assert f'href="/trials/{forked}">trial 1<' in part(api, of_its_trial, "about")
    assert re.findall('href="/sweeps/(.*?)"', part(api, f"/trials/{forked}", "derived")) == [fork.id]
    assert part(api, f"/trials/{other}", "derived") == ""

    engine_would_start(api, rerun.cancel())
    rerun.delete()
    assert [each["id"] for each in source.refresh().derived] == [fork.id]
    engine_would_start(api, source)
    source.delete()
    assert fork.refresh().source["name"] is None
    for address in (f"/sweeps/{fork.id}", of_its_trial):
        assert "a sweep that has been deleted" in part(api, address, "about")


@only_sqlite
def test_an_ended_sweep_of_nans_says_why_it_has_no_best(api, client):
    sweep = client.sweep(api.submit(run_cap=2, **TWELVE))
    assert "No trial has a value yet." in part(api, f"/sweeps/{sweep.id}", "best")
    for number in range(2):
        end(api, api.add_trial(sweep.id, number), State.COMPLETED, loss=math.nan)
    engine_would_start(api, sweep)
    assert sweep.warnings == ["loss is NaN in 2 trials, and NaN cannot be the best"]
    best = part(api, f"/sweeps/{sweep.id}", "best")
    assert ("yet" in best, sweep.warnings[0] in best) == (False, True)


@only_sqlite
def test_the_cluster_page_has_the_waiting_sweeps_and_the_reasons_that_rest_has(api, client):
    ids = [api.submit() for _ in range(6)]
    with api.database.writing() as session:
        for sweep_id in ids[3:]:
            queries.sweep(session, sweep_id).reason = "it waits for other sweeps to free slots"
        queries.sweep(session, ids[5]).state = State.PAUSED

    def shown():
        return dict(re.findall(r'id="waiting-(\w+)".*?</a>: (.*?)\.</p>', api.http.get("/cluster").text))

    assert shown() == dict.fromkeys(ids[3:5], "it waits for other sweeps to free slots")
    with api.database.writing() as session:
        session.delete(session.get(EngineRow, 1))
    assert shown() == {sweep_id: client.sweep(sweep_id).reason for sweep_id in ids[:5]}
    assert set(shown().values()) == {"it waits because the engine is not running"}
    assert 'Sweeps waiting</h2><p class="big">5<' in api.http.get("/cluster").text
