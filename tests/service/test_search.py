"""Searches that learn, and the limits that end them, on the running service."""

import json
import statistics
from datetime import datetime
from itertools import islice

import pytest

from support import events, wait_for
from tuner.engine.messages import History, Observation
from tuner.engine.search.suggestions import Suggestions
from tuner.errors import ConflictError
from tuner.spec import loading
from tuner.spec.sampling import samples

LOSS = {"name": "loss"}
SCORE = {"name": "score", "goal": "maximize"}


def test_bayes_keeps_what_it_learnt_when_a_finished_sweep_is_extended(service):
    keys = {"parameters": {"x": {"min": -10.0, "max": 10.0}}, "try_first": [{"x": 9}], "metric": LOSS}
    sweep = service.submit("paced.py:bowl", method="bayes", run_cap=14, max_concurrent=1, **keys).wait(120)
    wait_for(lambda: not service.processes("ray::Driver.run"))  # so the search is rebuilt from SQL
    done = service.command("extend", sweep.id, 9, "--json")
    assert json.loads(done.stdout)["planned_trials"] == 23

    trials = sweep.wait(120).trials()
    points = [trial.params["x"] for trial in trials]
    assert (sweep.state, points[0], len(set(points))) == ("completed", 9, 23)
    spec = loading.load_dict(sweep.spec).spec
    never_rebuilt = Suggestions(History("", spec, 0, []))
    for trial in trials:
        assert never_rebuilt.take().params == trial.params
        never_rebuilt.observe([Observation(trial.number, trial.params, trial.state, -trial.value, 1)])
    drawn = [params["x"] for params in islice(samples(spec), 23)]
    assert statistics.mean(abs(x - 0.7) for x in points[14:]) < statistics.mean(
        abs(x - 0.7) for x in drawn[14:]
    )
    times = [
        datetime.fromisoformat(trial.data[key]) for trial in trials for key in ("started_at", "ended_at")
    ]
    assert times == sorted(times)


def test_pbt_passes_state_on_with_a_new_rate_and_replay_follows_the_lineage(service):
    rates = {"lr": {"distribution": "log_uniform_values", "min": 1e-4, "max": 1}}
    first = [{"lr": lr} for lr in (1e-4, 1e-3, 0.2, 0.1)]
    sweep = service.submit(
        "paced.py:evolve", parameters=rates, method="pbt", run_cap=4, metric=LOSS, try_first=first
    )
    trials = sweep.wait(200).trials()
    assert [(trial.state, trial.step, len(trial.reports())) for trial in trials] == [("completed", 12, 3)] * 4
    for trial in trials:
        assert all(r.metrics["rate"] == pytest.approx(r.metrics["asked"]) for r in trial.reports())

    inherited = events(sweep, "inherited")
    assert [event["step"] for event in inherited] == [4, 8]
    heir, donor = (service.client.trial(inherited[0][key]) for key in ("trial_id", "donor"))
    assert (heir.number in (0, 1), donor.number) == (True, 2)
    assert inherited[0]["reason"].startswith("takes over trial 2's state (loss ")
    assert heir.reports()[1].metrics["asked"] == inherited[0]["params"]["lr"] / 2 != 0.1

    last = service.client.trial(inherited[1]["trial_id"])
    assert last.lineage[0]["step"] == 0
    assert last.lineage[-1] == {"trial": last.number, "params": last.params, "generation": 2, "step": 8}
    reruns = [trial.replay() for trial in (last, donor)]
    assert [(rerun.wait(120).matched, rerun.digest) for rerun in reruns] == [
        (True, last.digest),
        (True, donor.digest),
    ]
    assert reruns[0].lineage == last.lineage


def test_median_stopping_prunes_and_nan_is_never_best(service):
    curves = [[1, 2, 3], [2, 3, 4], [1.5, 1.5, 9], ["nan"], [9, 9, "nan"], [5, 5, "-inf"], [5, 5, "inf"]]
    keys = {"metric": SCORE, "early_terminate": {"type": "median", "min_trials": 2}, "max_concurrent": 1}
    sweep = service.submit("plain.py:scores", parameters={"scores": {"values": curves}}, **keys).wait(120)
    trials = sweep.trials()
    assert [trial.number for trial in trials if trial.state == "pruned"] == [2, 3, 4]
    assert (
        events(trials[2], "pruned")[0]["reason"]
        == "its best score by report 2 is worse than the other trials' median"
    )
    shown = [trial.data["metrics"]["score"] for trial in trials]
    assert (shown[3:], sweep.best().number) == (["NaN", "NaN", "-Infinity", "Infinity"], 6)
    assert "NaN" in service.http.get(f"/sweeps/{sweep.id}").text


def test_a_sweep_whose_every_value_is_nan_has_no_best_trial(service):
    sweep = service.submit("plain.py:scores", {"scores": ["nan"]}, metric=SCORE, method="bayes", run_cap=12)
    assert (sweep.wait(120).state, sweep.best(), len(sweep.trials())) == ("completed", None, 12)


def test_no_trial_starts_once_the_target_is_reached_until_the_sweep_is_extended(service):
    curves = {"scores": {"values": [[1], [7, 6], [2], [3], [4]]}}
    sweep = service.submit(
        "plain.py:scores", parameters=curves, metric=SCORE | {"target": 7}, max_concurrent=1
    )
    assert [trial.metrics["score"] for trial in sweep.wait(120).trials()] == [1, 6]
    assert (sweep.state, sweep.reason) == ("completed", "trial 1 reached the metric's target")
    assert (len(sweep.extend(99).wait(120).trials()), sweep.reason) == (5, None)
    with pytest.raises(ConflictError, match="no points beyond the 5"):
        sweep.extend(1)


def test_a_failed_trial_is_retried_and_a_sweep_that_only_fails_is_stopped(service, tmp_path):
    failures = {"failures": {"values": [2, 3, 4, 1, 5]}}
    keys = {"parameters": failures, "retries": 1, "max_failures": 3, "max_concurrent": 1}
    sweep = service.submit("paced.py:flaky", {"folder": str(tmp_path)}, **keys).wait(120)
    assert (sweep.state, [trial.state for trial in sweep.trials()]) == ("failed", ["failed"] * 3)
    assert sweep.reason == "3 trials failed and none succeeded (see `max_failures`)"
    assert "the data server is away" in sweep.error

    lucky, unlucky = sweep.extend(2).wait(120).trials()[3:]
    assert (sweep.state, sweep.error, lucky.state, unlucky.state) == (
        "completed",
        None,
        "completed",
        "failed",
    )
    assert [event["type"] for event in lucky.events()] == ["started", "retried", "restarted", "completed"]
    assert "ConnectionError: the data server is away; retry 1 of 1" in events(lucky, "retried")[0]["reason"]


def test_a_trial_that_outlasts_its_timeout_fails_and_is_not_retried(service, tmp_path):
    keys = {"parameters": {"loops": {"values": [True, False]}}, "trial_timeout": 1, "retries": 3}
    for trial in (
        service.submit("paced.py:wait_or_loop", {"go": str(tmp_path / "no")}, **keys).wait(120).trials()
    ):
        assert [event["type"] for event in trial.events() if event["type"] != "resized"] == [
            "started",
            "failed",
        ]
        assert trial.error == "the trial ran for longer than its `trial_timeout` of 1 s"


def test_a_time_budget_ends_the_sweep_and_can_be_extended(service, tmp_path):
    keys = {
        "parameters": {"loops": {"values": [True, False]}, "n": {"min": 1, "max": 9}},
        "time_budget": "3s",
    }
    sweep = service.submit("paced.py:wait_or_loop", {"go": str(tmp_path / "no")}, **keys).wait(120)
    assert (sweep.state, sweep.reason) == ("completed", "the sweep's time budget of 3 s is spent")
    assert [event["reason"] for event in events(sweep, "cancelled")] == [sweep.reason] * service.slots

    with pytest.raises(ConflictError, match="add time as well"):
        sweep.extend(1)
    assert [trial.state for trial in sweep.extend(1, time=1).wait(120).trials()] == ["cancelled"] * 4
