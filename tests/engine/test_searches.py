"""`bayes` and PBT by themselves, with made-up results."""

import json
import math
import random
from dataclasses import replace
from statistics import median

import numpy as np
import pytest

from tuner.engine.messages import History, Observation, RungScore
from tuner.engine.search import evidence
from tuner.engine.search.gaussian_process import GaussianProcess
from tuner.engine.search.places import Places
from tuner.engine.search.suggestions import Suggestions
from tuner.engine.tune import pbt
from tuner.spec import domains, loading
from tuner.spec.distributions import DISTRIBUTIONS
from tuner.spec.sampling import Sampler, samples
from tuner.states import State


def sweep(parameters, method="bayes", **keys):
    keys |= {"entrypoint": "a:b", "method": method, "run_cap": 9, "metric": {"name": "m"}}
    return loading.load_dict(keys | {"parameters": parameters}).spec


def suggestions_after(spec, trials=(), warm=()):
    return Suggestions(History("s", spec, len(trials), list(trials), list(warm)))


def search(spec, count, result, history=(), more=lambda params: {}):
    """`result` gives a score, or None for a crash."""
    seen, bayes = list(history), suggestions_after(spec, history)
    for number in range(len(seen), len(seen) + count):
        params = bayes.take().params
        score = result(params)
        seen.append(
            Observation(
                number, params, State.FAILED if score is None else State.COMPLETED, score, 1, **more(params)
            )
        )
        bayes.observe(seen[-1:])
    return seen


def test_bayes_finds_the_best_branch_and_rate_and_goes_on_after_a_rebuild():
    rate = {"distribution": "log_uniform_values", "min": 1e-8, "max": 1, "when": {"kind": "sgd"}}
    spec = sweep({"kind": {"values": ["adam", "sgd", "lion"]}, "lr": rate, "p": {"min": 0.0, "max": 1.0}})

    def result(params):
        return -abs(math.log10(params["lr"]) + 2) if params["kind"] == "sgd" else -9

    later = search(spec, 20, result, search(spec, 30, result))[30:]
    assert sum(each.score > -0.5 for each in later) >= 5  # a random search: 1 in 24
    assert all(("lr" in each.params) == (each.params["kind"] == "sgd") for each in later)


@pytest.mark.parametrize(("condition", "count"), [({}, 6), ({"when": {"kind": "a"}}, 11)])
def test_bayes_follows_its_initial_design_until_its_model_has_enough_results(condition, count):
    share = {"min": 0.0, "max": 1.0}
    spec = sweep({"kind": {"values": ["a", "b"]}, "x": share, "y": share | condition})
    seen = search(spec, 13, lambda params: params["x"])
    is_designed = [each.params == params for each, params in zip(seen, samples(spec), strict=False)]
    assert is_designed == [True] * count + [False] * (13 - count)


def test_bayes_learns_to_stay_out_of_where_trials_crash():
    seen = search(sweep({"x": {"min": 0.0, "max": 1.0}}), 50, lambda p: -p["x"] if p["x"] < 0.3 else None)
    assert sum(each.state is State.FAILED for each in seen[20:]) < 10  # a random search: 21


def test_bayes_repeats_nothing_while_a_point_is_untried():
    spec = sweep({"a": {"min": 1, "max": 6}, "b": {"values": [None, [1], "x", True]}})
    seen = search(spec, 28, lambda params: params["a"])
    assert len({json.dumps(each.params) for each in seen[:24]}) == 24


def test_a_long_search_keeps_few_results_and_among_them_the_best_and_the_latest():
    spec = sweep({"x": {"min": 0.0, "max": 1.0}})
    rng, most = random.Random(0), evidence.BEST_KEPT + evidence.LATEST_KEPT
    points = [0.3, *(rng.random() for _ in range(most + 50))]
    history = [Observation(n, {"x": x}, State.COMPLETED, -abs(x - 0.3), 1) for n, x in enumerate(points)]
    running = Observation(len(history), {"x": 0.9}, State.RUNNING, None, 0)
    bayes = suggestions_after(spec, [*history, running])

    suggested = [bayes.take().params["x"] for _ in range(3)]
    assert all(abs(x - 0.3) < 0.1 for x in suggested)
    assert bayes.awaited[0] == running.number
    bayes.observe([Observation(running.number, running.params, State.COMPLETED, -0.6, 1)])
    kept = [outcome.scores[0] for outcome in bayes._outcomes(running.number + 4, 1) if outcome.scores]
    scores = [each.score for each in history]
    assert len(kept) <= most
    assert {*sorted(scores)[-30:], *scores[-89:], -0.6} <= set(kept)


def test_bayes_learns_to_keep_a_constraint_that_the_best_scores_break():
    spec = sweep({"x": {"min": 0.0, "max": 1.0}}, constraints=[{"name": "x", "max": 0.3}])
    seen = search(spec, 50, lambda p: p["x"], more=lambda p: {"excess": max(0, p["x"] - 0.3)})
    assert 0.2 < median(each.params["x"] for each in seen[20:]) < 0.35  # without the constraint, near 1


def test_bayes_works_towards_the_pareto_front():
    spec = sweep({name: {"min": 0.0, "max": 1.0} for name in "xy"}, metrics=[{"name": "m"}, {"name": "n"}])
    seen = search(
        spec, 60, lambda p: p["x"] - 4 * p["y"], more=lambda p: {"other_scores": (-p["x"] - 4 * p["y"],)}
    )
    on_front = [each.params["x"] for each in seen[30:] if each.params["y"] < 0.2]
    assert len(on_front) >= 15  # a random search: 6
    assert max(on_front) - min(on_front) > 0.5


def test_bayes_learns_from_the_mean_of_repeats_which_share_their_parameters():
    seen = search(sweep({"x": {"min": 0.0, "max": 1.0}}, repeats=2), 45, lambda p: -abs(p["x"] - 0.3))
    seen = search(sweep({"x": {"min": 0.0, "max": 1.0}}, repeats=2), 15, lambda p: -abs(p["x"] - 0.3), seen)
    assert [each.params for each in seen[::2]] == [each.params for each in seen[1::2]]
    assert median(each.score for each in seen[30::2]) > -0.15  # a random search: -0.25


def test_warm_results_guide_the_first_trials():
    spec = sweep({"x": {"min": 0.0, "max": 1.0}}, warm_start="earlier")
    warm = [Observation(n - 20, {"x": n / 20}, State.COMPLETED, -abs(n - 6), 1) for n in range(20)]
    firsts = [Suggestions(History("s", spec, number, [], warm)).take().params["x"] for number in range(5)]
    assert all(abs(x - 0.3) < 0.15 for x in firsts)


def test_suggestions_do_not_depend_on_how_the_sweep_stops_or_counts_its_trials():
    halving, parameters = {"type": "hyperband", "min_iter": 1}, {"x": {"min": 0.0, "max": 1.0}}
    others = [
        {"early_terminate": halving},
        {"early_terminate": {"type": "auto"}},
        {"early_terminate": halving | {"promote": True}},
        {"early_terminate": {"type": "median"}, "constraints": [{"name": "size", "max": 1}]},
    ]
    plain, *rest = (search(sweep(parameters, **keys), 14, lambda p: p["x"]) for keys in ({}, *others))
    assert rest == [plain] * 4


def test_the_gaussian_process_learns_numbers_choices_and_crashes():
    spec = sweep({"x": {"min": 0.0, "max": 1.0}, "n": {"min": 1, "max": 4}, "k": {"values": list("abc")}})
    model, outcomes = GaussianProcess(spec.space), []
    for number in range(90):
        params = (
            spec.space.params(next(model.propose(outcomes, number))) if number else Sampler(spec).suggest(0)
        )
        score = -abs(params["x"] - 0.3) - abs(params["n"] - 2) / 4 - (params["k"] == "a")
        outcomes.append(evidence.Outcome(number, params, *((0,) if params["k"] == "c" else (1, (score,)))))
    late = [each.params for each in outcomes[60:]]
    assert sum(p["k"] == "b" and p["n"] == 2 and abs(p["x"] - 0.3) < 0.2 for p in late) > 15  # at random: 1


def test_the_gaussian_process_avoids_running_trials_and_counts_only_ranks():
    model = GaussianProcess(sweep({"x": {"min": 0.0, "max": 1.0}}).space)

    def proposed(scores, *running):
        known = [evidence.Outcome(n, {"x": 0.45 + n / 20}, 1, (score,)) for n, score in enumerate(scores)]
        pending = [evidence.Outcome(3 + n, {"x": x}) for n, x in enumerate(running)]
        return next(model.propose(known + pending, 0))["x",]

    assert proposed([1, 3, 2]) == proposed([-1e300, 0.2, 0.1]) > 0.9
    assert proposed([1, 3, 2], 0.99) < 0.1


def test_a_rebuilt_search_suggests_what_it_would_have():
    spec, result = (
        sweep({name: {"min": 0.0, "max": 1.0} for name in "xy"}),
        lambda p: -abs(p["x"] - p["y"] ** 2),
    )
    whole = search(spec, 26, result)
    for done in (11, 16, 21):
        assert search(spec, 26 - done, result, whole[:done]) == whole


def test_bayes_finds_the_few_of_thirty_parameters_that_matter():
    spec = sweep({f"x{index}": {"min": 0.0, "max": 1.0} for index in range(30)})
    seen = search(spec, 60, lambda p: -abs(p["x3"] - 0.3) - abs(p["x20"] - 0.6))
    assert median(each.score for each in seen[45:]) > -0.25  # a random search: -0.53


def test_listed_numbers_keep_their_order_and_many_choices_cost_few_features():
    spec = sweep({"batch": {"values": [64, 16, 256]}, "model": {"values": [f"m{n}" for n in range(500)]}})
    places = Places(spec.space)
    features = places.features(
        np.array([places.of({"batch": size, "model": "m7"}) for size in (16, 64, 256)])
    )
    assert (features.shape, list(features[:, 0])) == ((3, 9), [0, 0.5, 1])


@pytest.mark.parametrize(
    ("parameters", "keys", "model"),
    [
        ({"k": {"values": ["a", "b"]}, "x": {"min": 0, "max": 9}}, {}, "GaussianProcess"),
        ({"x": {"min": 0, "max": 9}}, {"constraints": [{"name": "size", "max": 1}]}, "GaussianProcess"),
        ({"k": {"values": ["a", "b"]}, "x": {"min": 0, "max": 9, "when": {"k": "a"}}}, {}, "Tpe"),
        ({f"x{index}": {"min": 0, "max": 9} for index in range(101)}, {}, "Tpe"),
        ({"x": {"min": 0, "max": 9}}, {"metrics": [{"name": "m"}, {"name": "n"}]}, "Tpe"),
    ],
)
def test_tpe_serves_conditions_several_objectives_and_very_many_parameters(parameters, keys, model):
    assert type(suggestions_after(sweep(parameters, **keys)).model()).__name__ == model


def test_a_stopped_trial_ranks_by_its_value_and_counts_only_from_the_first_rung():
    def trial(number, state, *scores, missed=False):
        rungs = tuple(RungScore(3**n, score, True, missed) for n, score in enumerate(scores))
        return Observation(number, {}, state, scores[-1], rungs[-1].rung, rungs=rungs)

    trials = [
        trial(0, State.COMPLETED, 1, 2, 3),
        trial(1, State.PRUNED, 9, 4, missed=True),
        trial(2, State.QUEUED, 5, missed=True),
        trial(3, State.RUNNING, 6),
    ]
    seen = evidence.Evidence(sweep({"x": {"min": 0.0, "max": 1.0}}))
    assert [each.number for each in sorted(seen.for_trial(4, trials), key=evidence.Outcome.rank)] == [
        0,
        1,
        2,
        3,
    ]
    assert [(each.number, each.scores) for each in seen.for_trial(4, trials, 3)] == [
        (0, (3,)),
        (1, (4,)),
        (3, ()),
    ]


def every_distribution():
    keys = {"value": 1, "values": ["a", 2], "min": 1, "max": 4}
    return {
        name: {"distribution": name} | {k: keys[k] for k in d.required} for name, d in DISTRIBUTIONS.items()
    }


def assert_in_space(spec, params):
    point = spec.space.point(params)
    for leaf in spec.space.leaves:
        value = point[leaf.names]
        assert repr(domains.checked(leaf.parameter, value)) == repr(value), leaf.label


def test_bayes_stays_within_every_distribution():
    spec = sweep(every_distribution())
    for each in search(spec, 5, lambda p: p["uniform"], search(spec, 11, lambda p: p["uniform"])):
        assert_in_space(spec, each.params)


def generation(spec, scores, reports=1):
    sampler = Sampler(spec)
    members = [Observation(n, sampler.suggest(n), State.QUEUED, score, 1) for n, score in enumerate(scores)]
    return reports, members


def test_pbt_replaces_the_worst_and_the_diverged_and_mutates_only_real_numbers():
    spec = sweep(
        {"lr": {"min": 0.0, "max": 1.0}, "width": {"min": 1, "max": 999}}, "pbt", pbt={"resample": 0}
    )
    members = generation(spec, [3, None, 8, 1, 4, 9, 5, 2])
    before = random.getstate()
    chosen = pbt.select(spec, *members)
    assert (random.getstate(), pbt.select(spec, *members)) == (before, chosen)
    assert [each.heir for each in chosen] == [1, 3]
    for each in chosen:
        donor = members[1][each.donor].params
        assert (each.donor in (2, 5), each.params["width"]) == (True, donor["width"])
        assert each.params["lr"] in (donor["lr"] * 0.8, min(donor["lr"] * 1.2, 1))


@pytest.mark.parametrize("scores", [[1], [2, 2, 2, 2], [None, None]])
def test_pbt_leaves_a_population_alone_that_has_no_better_trial(scores):
    spec = sweep({"lr": {"min": 0.0, "max": 1.0}}, "pbt")
    assert pbt.select(spec, *generation(spec, scores)) == []


def replaced(scores, **fields):
    """Returns the heir and the donor among four trials."""
    spec = sweep({"lr": {"min": 0.0, "max": 1.0}}, "pbt")
    _, members = generation(spec, scores)
    members = [replace(each, **{n: v[each.number] for n, v in fields.items()}) for each in members]
    return [(each.heir, each.donor) for each in pbt.select(spec, 1, members)]


def test_pbt_compares_the_latest_reports_and_never_loses_the_best_one():
    assert replaced([9, 8, 7, 6], latest_score=[3, 1, 2, 6]) == [(1, 3)]
    assert replaced([9, 8, 7, 6], latest_score=[3, math.nan, 2, 6]) == [(1, 3)]
    assert replaced([9, 8, 7, 6], latest_score=[1, 3, 2, 6]) == []
    assert replaced([9, 9, 7, 6], latest_score=[1, 3, 2, 6]) == [(0, 3)]


def test_pbt_ranks_trials_that_break_a_constraint_last_and_by_how_far():
    assert replaced([9, 8, 7, 6], excess=[1, 0, 0, 0]) == [(0, 1)]
    assert replaced([9, 8, 7, 6], excess=[3, 4, 1, 2]) == [(1, 2)]


def test_pbt_stays_within_every_distribution_and_keeps_conditions():
    parameters = every_distribution()
    spec = sweep(parameters, "pbt", pbt={"mutate": list(parameters), "quantile": 0.5})
    for each in pbt.select(spec, *generation(spec, range(20))):
        assert_in_space(spec, each.params)

    parameters = {"on": {"values": [False, True]}, "x": {"min": 1, "max": 99, "when": {"on": True}}}
    spec = sweep(parameters, "pbt", pbt={"mutate": ["on"], "quantile": 0.5})
    chosen = pbt.select(spec, *generation(spec, range(20)))
    assert {(each.params["on"], "x" in each.params) for each in chosen} == {(True, True), (False, False)}
