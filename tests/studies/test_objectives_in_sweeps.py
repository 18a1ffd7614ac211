"""An Optuna objective as a sweep's `entrypoint`, on a real service."""

import textwrap

import pytest

import tuner
from support import events

OBJECTIVES = """
import os
import optuna

def branching(trial):
    if trial.suggest_categorical("kind", ["near", None, (1, "<b>")]) == "near":
        return trial.suggest_float("x", 0.01, 10, log=True) * trial.params.get("scale", 1)
    trial.set_user_attr("why", {"text": "<i>=far", "nan": float("nan")})
    return 20 + trial.suggest_int("n", 0, 8, step=4)

def pair(trial):
    x = trial.suggest_float("x", 0, 1)
    return x, 1 - x

def curve(trial):
    x = trial.suggest_float("x", 0, 1)
    for step in range(4):
        trial.report(x - 5, 10 * step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return x

def goes_on(trial):
    x = trial.suggest_float("x", 0, 1)
    trial.report(x, 0)
    if trial.should_prune() and x > 0.8:
        raise RuntimeError("in its clean-up")
    return x + 10 * trial.should_prune()

def many(trial):
    return [trial.suggest_float("x", 0, 1)] * 11

def dies_once(trial):
    x, marker = trial.suggest_float("x", 0, 1), trial.params["marker"]
    if not os.path.exists(marker):
        with open(marker, "w") as file:
            file.write(repr(x))
        os._exit(3)
    return x

def tells(trial):
    trial.set_user_attr("key", ["a " + os.environ["API_WORD"]])
    return trial.suggest_int("n", 1, 1)
"""

PROMOTES = {"early_terminate": {"type": "hyperband", "min_iter": 1, "promote": True}, "max_concurrent": 1}


@pytest.fixture
def submit(service, tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "tune.py").write_text(textwrap.dedent(OBJECTIVES))

    def submit(name, /, **keys):
        sweep = service.client.submit({"entrypoint": f"tune.py:{name}"} | keys, folder).wait(120)
        assert (sweep.state, sweep.error) == ("completed", None)
        return sweep

    return submit


def test_its_parameters_are_charted_exported_rerun_replayed_and_learnt_from(submit, service):
    sweep = submit("branching", method="random", run_cap=8, name="asked", parameters={"scale": {"value": 2}})
    trials, best = sweep.trials(), sweep.best()
    assert (sweep.spec["metric"], best.value) == ({"name": "value", "goal": "minimize"}, 2 * best.params["x"])
    far = next(trial for trial in trials if trial.params["kind"] == [1, "<b>"])
    assert far.attributes == {"why": {"text": "<i>=far", "nan": "NaN"}}
    assert {"params.x", "params.n", "attributes.why.text"} <= {*sweep.to_dataframe()}
    chart = service.http.get(f"/sweeps/{sweep.id}/charts/parallel").json()
    assert sorted(chart["layout"]["xaxis"]["ticktext"]) == ["kind", "n", "value", "x (log)"]
    page = service.http.get(f"/trials/{far.id}").text
    assert ("&lt;i&gt;=far" in page, "&lt;b&gt;" in page, "<b>" in page) == (True, True, False)

    replay, rerun = far.replay().wait(60), sweep.rerun(top=1, repeats=2).wait(60)
    assert (replay.matched, replay.params) == (True, far.params)
    assert [(trial.params, trial.value) for trial in rerun.trials()] == [(best.params, best.value)] * 2
    warm = submit("branching", method="bayes", run_cap=4, warm_start="asked", max_concurrent=1)
    learnt = service.query("SELECT proposal FROM trials WHERE sweep_id = ?", warm.id)
    assert (warm.warnings, all(proposal for (proposal,) in learnt)) == ([], True)


@pytest.mark.parametrize("run_cap", [2, 9])  # the first two trials do not ask for `n`
def test_a_grid_has_the_stated_values_times_those_that_are_asked_for(submit, run_cap):
    sweep = submit("branching", method="grid", parameters={"x": {"values": [1, 50]}}, run_cap=run_cap)
    assert len(sweep.trials()) == run_cap
    sweep.extend(100).wait(60)
    assert sorted(trial.value for trial in sweep.trials()) == [1, *[20] * 4, *[24] * 4, *[28] * 4, 50]
    assert "out of range" in next(trial for trial in sweep.trials() if trial.value == 50).logs()


def test_a_tuple_is_several_objectives(submit):
    sweep = submit("pair", method="bayes", run_cap=13)
    assert ([each["name"] for each in sweep.spec["metrics"]], len(sweep.pareto())) == (
        ["values_0", "values_1"],
        13,
    )
    named = submit(
        "pair", method="random", run_cap=3, metrics=[{"name": "a"}, {"name": "b", "goal": "maximize"}]
    )
    assert [trial.metrics for trial in named.pareto()] == [{"a": (x := named.best().params["x"]), "b": 1 - x}]


def test_it_waits_for_promotion_where_it_asks_and_ranks_by_what_it_returns(submit):
    first = [{"x": x} for x in (0.5, 0.9, 0.1, 0.8, 0.7, 0.6)]
    metric = {"name": "loss", "target": 0}
    sweep = submit("curve", method="random", run_cap=6, try_first=first, metric=metric, **PROMOTES)
    trials = sweep.trials()
    assert [(trial.state, len(trial.reports())) for trial in trials] == [
        *[("pruned", 3), ("pruned", 1), ("completed", 5)],
        *[("pruned", 1)] * 3,
    ]
    assert (sweep.best().value, [report.step for report in sweep.best().reports()]) == (
        0.1,
        [0, 10, 20, 30, 30],
    )
    assert [event["type"] for event in events(trials[0], "suspended", "resumed")][:2] == [
        "suspended",
        "resumed",
    ]
    assert [trial.step for trial in trials[:3]] == [20, 0, 30]
    assert trials[1].replay().wait(60).matched
    assert {trial.state for trial in sweep.rerun(top=2, repeats=1).wait(60).trials()} == {"completed"}


def test_the_verdict_is_advice_also_for_a_trial_that_has_waited_for_it(submit):
    sweep = submit(
        "goes_on",
        method="random",
        run_cap=3,
        try_first=[{"x": x} for x in (0.9, 0.5, 0.25)],
        **PROMOTES,
    )
    assert [(t.state, t.value) for t in sweep.trials()] == [
        ("failed", 0.9),
        ("completed", 10.5),
        ("completed", 0.25),
    ]


def test_more_objectives_than_a_sweep_can_have_are_an_error(submit, service, tmp_path):
    sweep = service.client.submit(
        {"entrypoint": "tune.py:many", "method": "random", "run_cap": 1}, tmp_path / "project"
    )
    assert "did not match the number of the objectives" in sweep.wait(60).error


def test_a_retry_gets_the_same_answers(submit, tmp_path):
    marker = {"marker": {"value": str(tmp_path / "first")}}
    (trial,) = submit("dies_once", method="random", run_cap=1, retries=1, parameters=marker).trials()
    assert repr(trial.params["x"]) == repr(trial.value) == (tmp_path / "first").read_text()


def test_an_idempotency_key_finds_a_sweep_that_has_since_taken_on_a_metric_and_a_rule(
    submit, service, tmp_path
):
    keys = {"entrypoint": "tune.py:curve", "method": "random", "run_cap": 1}
    first = service.client.submit(keys, tmp_path / "project", idempotency_key="curve").wait(60)
    assert {"optuna", "metric", "early_terminate"} < first.spec.keys()
    assert service.client.submit(keys, tmp_path / "project", idempotency_key="curve").id == first.id


def test_a_secret_is_masked_in_attributes(submit, monkeypatch):
    monkeypatch.setenv("API_WORD", "swordfish")
    assert submit("tells", method="grid", secrets=["API_WORD"]).best().attributes == {"key": ["a ***"]}


def test_bayes_without_parameters_is_for_an_objective_only(service, tmp_path):
    keys = {"entrypoint": "tune.py:f", "method": "bayes", "run_cap": 1}
    for body, status in (("trial.suggest_int('n', 1, 1)", 201), ("1", 422)):
        (file := tmp_path / "tune.py").write_text(f"def f(trial): return {body}")
        code = service.http.post("/api/v1/code", files={"file": ("tune.py", file.read_bytes())}).json()[
            "code"
        ]
        answer = service.http.post("/api/v1/sweeps", json=keys | {"code": code, "metric": {"name": "loss"}})
        assert answer.status_code == status
    with pytest.raises(tuner.SpecError, match="parameters: is required by method: bayes"):
        service.client.submit(keys | {"metric": {"name": "loss"}}, tmp_path)
