"""Ranking, warm starts, reruns and refusals, through the API and on both databases."""

import math

import pytest

import tuner
from tuner.db.reading import queries, retention
from tuner.db.writing import results, writes
from tuner.errors import ConflictError, InputError, SpecError
from tuner.runtime.protocol import Reported
from tuner.spec.sweep import SweepSpec
from tuner.states import State
from tuner_api.insight import savings

A, B = {"name": "a", "goal": "maximize"}, {"name": "b"}
X = {"x": {"min": 0, "max": 99}}


@pytest.fixture
def client(api):
    with tuner.Client(api.url, "secret") as client:
        yield client


@pytest.fixture
def ended(api, client):
    """An ended sweep. Each trial is a list of reports, which may begin with its state."""

    def ended(*trials, **keys):
        sweep_id = api.submit(**{"method": "random", "run_cap": 99, "parameters": X} | keys)
        with api.database.writing() as session:
            row = queries.sweep(session, sweep_id)
            spec, row.state = SweepSpec.model_validate(row.spec), State.COMPLETED
            for number, reports in enumerate(trials):
                state, *reports = reports if isinstance(reports[0], str) else ["completed", *reports]
                trial = writes.add_trial(session, sweep_id, number, 0, {"x": number // spec.repeats}, 1)
                trial.state, trial.checkpoint, trial.step = State(state), "final.pt", 9
                sent = [Reported(index, index + 1, metrics) for index, metrics in enumerate(reports)]
                results.add_reports(session, trial, sent, spec.metric, spec.objectives[1:], spec.bounds)
            retention.expire(session, sweep_id, spec)
        return client.sweep(sweep_id)

    return ended


def numbers(trials):
    return [trial.number for trial in trials]


def kept(sweep):
    return [trial.number for trial in sweep.trials() if trial.data["checkpoint"]]


def test_pruned_trials_compete_only_by_their_best(api, ended):
    trials = [{"a": 5}, {"a": 4}], ["pruned", {"a": math.inf}, {"a": 6}], ["failed", {"a": math.inf}]
    for summary, best, value, step in (("last", 0, 4, None), ("best", 1, math.inf, 1)):
        sweep = ended(*trials, metric=A | {"summary": summary}, keep_checkpoints=1)
        assert (sweep.best().number, sweep.best().value, sweep.best().best_step) == (best, value, step)
        assert (kept(sweep), sweep.rows()[1].get("best_step")) == ([best], step)
        assert ("its best report, at step 1" in api.http.get(f"/sweeps/{sweep.id}").text) == bool(step)


def test_the_front_has_the_feasible_results_that_none_beats_and_keeps_their_checkpoints(api, ended):
    points = [(1, 1), (2, 3), (1, 2), (9, 9), (3, 5), (2, 3), (math.nan, 0), (4, math.nan)]
    trials = [[{"a": a, "b": b, "c": a}] for a, b in points] + [
        ["pruned", {"a": 4, "b": 0, "c": 0}],
        [{"a": 5}],
    ]
    sweep = ended(*trials, metrics=[A, B], constraints=[{"name": "c", "max": 8}], keep_checkpoints=5)
    assert (numbers(sweep.pareto()), sweep.best().number, kept(sweep)) == ([4, 1, 5, 0], 7, [0, 1, 4, 5, 7])
    assert [sweep.trials()[n].feasible for n in (0, 3, 6, 9)] == [True, False, False, None]
    pages = api.http.get(f"/api/v1/sweeps/{sweep.id}/pareto?limit=3&cursor=3").json()
    assert ([trial["number"] for trial in pages["items"]], pages["next"]) == ([0], None)
    chart = api.http.get(f"/sweeps/{sweep.id}/charts/pareto?metric=b").json()
    assert (chart["data"][1]["x"], api.http.get(f"/sweeps/{sweep.id}").text.count(">front<")) == (
        [1, 3, 3, 5],
        4,
    )


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, range(23)),
        ({"keep_checkpoints": 2}, [21, 22]),
        ({"metric": A}, range(3, 23)),
        ({"metrics": [A, B]}, range(1, 23)),
    ],
)
def test_by_default_only_a_trial_that_is_known_to_be_worse_loses_its_checkpoint(ended, keys, expected):
    trials = [[{"a": number, "b": number or 99}] for number in range(23)]
    assert kept(ended(*trials, **keys)) == list(expected)


def test_a_sweep_without_a_feasible_trial_says_so(ended):
    sweep = ended([{"a": 1}], metric=A, constraints=[{"name": "a", "min": 2}])
    assert (sweep.best(), sweep.warnings) == (
        None,
        ["no trial has kept the `constraints`, so there is no best"],
    )


@pytest.mark.parametrize(("runner_up", "is_noise"), [([9, 0, 0], True), ([0.1, 0, 0], False)])
def test_configurations_rank_by_their_mean_and_a_close_runner_up_is_mentioned(
    api, ended, runner_up, is_noise
):
    trials = [[{"a": value}] for value in [*runner_up, 4, 6, 5, 99, 99]]
    sweep = ended(*trials, ["failed", {"a": 99}], metric=A, repeats=3, keep_checkpoints=1)
    first, *others = sweep.configurations()
    ids = [trial.id for trial in sweep.trials()[3:6]]
    assert first == {"params": {"x": 1}, "mean": 5, "std": 1, "feasible": True, "trials": ids}
    assert ([each["params"]["x"] for each in others], sweep.best().number, kept(sweep)) == ([0, 2], 4, [4])
    assert ("within noise" in api.http.get(f"/sweeps/{sweep.id}").text) == is_noise


def test_repeats_that_are_one_run_claim_no_spread_and_the_sweep_says_so(api, ended):
    sweep = ended(*([{"a": value}] for value in [0.1] * 3 + [0.7] * 3 + [0.2]), metric=A, repeats=3)
    (warning,) = sweep.warnings
    assert all(text in warning for text in ("one run 3 times", "by chance", "TUNER_TRIAL_SEED"))
    assert [each["std"] for each in sweep.configurations()] == [None] * 3
    page = api.http.get(f"/sweeps/{sweep.id}").text
    assert ("one run 3 times" in page, "±" in page) == (True, False)


@pytest.mark.parametrize(
    ("values", "spreads", "warnings"),
    [
        ([0.7, 0.7, 0.7, -9, -10, -11], [0, 1], []),
        ([0.7, 0.7, 0.7, 0.1, 0.1, 0.1, -9, -10, -11], [0, 0, 1], ["each of the best two"]),
        ([math.inf] * 3 + [1], [None, None], []),
    ],
)
def test_equal_values_beside_others_that_differ_are_not_taken_for_one_run(ended, values, spreads, warnings):
    sweep = ended(*([{"a": value}] for value in values), metric=A, repeats=3)
    assert [each["std"] for each in sweep.configurations()] == spreads
    assert [text[:20] for text in sweep.warnings] == warnings


def test_a_warm_start_copies_the_results_that_fit_and_says_why_others_do_not(api, client, ended):
    ended(*([{"a": x}] for x in range(5)), ["failed", {"a": 9}], name="first", metric=A)
    spec = {"entrypoint": "a:b", "method": "bayes", "run_cap": 1, "metric": A, "warm_start": ["first"]}
    sweep = client.submit(spec | {"parameters": {"x": {"min": 3, "max": 9}, "epochs": {"value": 1}}})
    assert "2 of the 5 results of first" in sweep.warnings[0]
    with api.database.reading() as session:
        stored = queries.sweep(session, sweep.id).warm_results
    assert [(each["params"], each["metrics"]) for each in stored] == [
        ({"x": x, "epochs": 1}, {"a": x}) for x in (3, 4)
    ]
    assert sweep.trials() == []
    for keys, message in (
        ({"parameters": {"x": {"min": 50, "max": 60}}}, "5 have a value of `x` outside this space"),
        ({"parameters": {"y": X["x"]}}, "5 lack the parameter `y`"),
        ({"metric": B, "parameters": X}, "5 lack the metric `b`"),
        ({"warm_start": ["second"], "parameters": X}, "no sweep has the name or id 'second'"),
    ):
        for send in (client.submit, client.validate):
            with pytest.raises(SpecError, match=message):
                send(spec | keys)
    assert len(client.sweeps()) == 2


def test_a_rerun_has_the_best_configurations_and_no_early_stopping(ended):
    keys = {"metric": A | {"target": 7}, "early_terminate": {"type": "median"}, "time_budget": 9}
    spec = ended([{"a": 1}], [{"a": 3}], [{"a": 2}], **keys).rerun(top=2, repeats=4).spec
    assert (spec["try_first"], spec["run_cap"], spec["repeats"]) == ([{"x": 1}, {"x": 2}], 8, 4)
    assert not {"early_terminate", "time_budget"} & spec.keys()
    assert "target" not in spec["metric"]


def test_what_cannot_be_forked_or_retried_is_refused_and_nothing_is_stored(client, ended):
    (trial,) = ended([{"a": 1}], metric=A).trials()
    for action, error, message in (
        (lambda: trial.fork(x=5), ConflictError, "an older release saved the checkpoint"),
        (lambda: trial.fork(xx=5), InputError, "did you mean 'x'"),
        (lambda: trial.fork(x="5"), InputError, "is a number"),
        (trial.retry, ConflictError, "only a failed trial"),
    ):
        with pytest.raises(error, match=message):
            action()
    assert len(client.sweeps()) == 1


def test_a_retry_reopens_a_cancelled_sweep_for_its_failed_trials_alone(api, ended):
    sweep = ended([{"a": 1}], ["failed", {"a": 2}], metric=A)
    with api.database.writing() as session:
        queries.sweep(session, sweep.id).state = State.CANCELLED
    assert (sweep.retry().state, sweep.data["planned_trials"]) == ("queued", 2)
    assert [trial.state for trial in sweep.trials()] == ["completed", "queued"]


def curve(first, last):
    return [{"a": first + (last - first) * count / 9} for count in range(10)]


def test_a_sweep_without_early_stopping_says_what_auto_would_have_saved(api, ended):
    sweep = ended(*(curve(number, number + 1) for number in range(9, 0, -1)), metric=A)
    found = sweep.savings()
    # The best third pass the first rung, and the best of those passes the second.
    assert (found["stopped_trials"], found["keeps_best"], found["best_value"]) == (8, True, 10)
    assert found["share_of_reports"] == pytest.approx((6 * 9 + 2 * 7) / 90)
    assert "8 of these 9 trials would have stopped early. That saves 76% of their reports" in found["message"]
    assert "It would have kept the best result" in api.http.get(f"/sweeps/{sweep.id}").text


def test_of_a_large_sweep_it_takes_trials_that_include_the_best(ended, monkeypatch):
    monkeypatch.setattr(savings, "_MOST_TRIALS", 9)
    trials = [curve(number, number + 1) for number in (0, 0, 0, *range(8, 0, -1), 9, 0)]
    found = ended(*trials, metric=A).savings()
    assert (found["best_value"], "of trials 3 to 11 would have stopped" in found["message"]) == (10, True)


def test_it_says_when_auto_would_have_lost_the_best_trial(ended):
    trials = [curve(-9, 20), *(curve(number, 2 * number) for number in range(1, 9))]
    message = ended(*trials, metric=A).savings()["message"]
    assert message.endswith("It would have stopped the best trial, and ended with 16 in place of 20.")


def test_a_stopped_trial_keeps_a_best_report_that_it_has_made(ended):
    trials = [[{"a": 99}, *curve(0, 0)], *(curve(number, 2 * number) for number in range(1, 9))]
    assert ended(*trials, metric=A | {"summary": "best"}).savings()["keeps_best"]


@pytest.mark.parametrize(
    "keys", [{"metric": A, "early_terminate": rule} for rule in ({"type": "auto"}, False)] + [{}]
)
def test_it_says_nothing_if_the_sweep_has_a_rule_or_no_metric_or_no_curves(ended, keys):
    assert ended(*(curve(number, 9) for number in range(9)), **keys).savings() is None
    assert ended(*([{"a": number}] for number in range(9)), metric=A).savings() is None
