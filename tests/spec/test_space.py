import itertools
import json
import math
import random

import numpy as np
import pytest
from scipy import stats

from tuner.errors import SpecError
from tuner.spec import loading, sampling
from tuner.spec.distributions import DISTRIBUTIONS


def sweep(parameters, method="random", **keys):
    return loading.load_dict(
        {"entrypoint": "a:b", "method": method, "run_cap": 9, "parameters": parameters} | keys
    ).spec


def draws(count=10_000, **parameter):
    """Sample the parameter `x`.

    A second, continuous parameter makes every point unique, so that `x` can repeat.
    """
    return [params["x"] for params in first(sweep({"x": parameter, "y": {"min": 0.0, "max": 1.0}}), count)]


def first(spec, count):
    return list(itertools.islice(sampling.samples(spec), count))


def params_of(spec, number):
    return first(spec, number + 1)[number]


CONTINUOUS = {
    "uniform": ({"min": 1, "max": 9}, stats.uniform(1, 8)),
    "log_uniform": ({"min": 0, "max": 3}, stats.loguniform(1, math.exp(3))),
    "log_uniform_values": ({"min": 1, "max": 50}, stats.loguniform(1, 50)),
    "inv_log_uniform": ({"min": 1, "max": 3}, stats.loguniform(math.exp(-3), math.exp(-1))),
    "inv_log_uniform_values": ({"min": 1, "max": 50}, stats.loguniform(1, 50)),
    "normal": ({"mu": 5, "sigma": 2}, stats.norm(5, 2)),
    "log_normal": ({"mu": 1, "sigma": 0.5}, stats.lognorm(0.5, scale=math.e)),
    "beta": ({"a": 2, "b": 5}, stats.beta(2, 5)),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_distribution_follows_its_definition(name):
    keys, reference = CONTINUOUS[name]
    assert stats.kstest(draws(distribution=name, **keys), reference.cdf).pvalue > 0.01


@pytest.mark.parametrize("name", [name for name in DISTRIBUTIONS if name.startswith("q_")])
def test_a_quantized_distribution_rounds_its_plain_one(name):
    keys = CONTINUOUS[name[2:]][0]
    plain = draws(50, distribution=name[2:], **keys)
    assert draws(50, distribution=name, q=0.1, **keys) == [round(x, 1) for x in plain]
    for q in ({}, {"q": 8}):
        whole = draws(50, distribution=name, **q, **keys)
        assert whole == [round(x / q.get("q", 1)) * q.get("q", 1) for x in plain]
        assert {type(x) for x in whole} == {int}


@pytest.mark.parametrize("name", [name for name in DISTRIBUTIONS if name.startswith("q_")])
def test_a_quantized_distribution_follows_its_definition(name):
    keys, reference = CONTINUOUS[name[2:]]
    q = 0.125 if name == "q_beta" else 2
    values, counts = np.unique(draws(3000, distribution=name, q=q, **keys), return_counts=True)
    expected = 3000 * (reference.cdf(values + q / 2) - reference.cdf(values - q / 2))
    common = expected >= 5
    assert expected.sum() > 2990
    assert stats.chisquare(counts[common], expected[common], sum_check=False).pvalue > 0.01


def test_whole_numbers_and_choices_are_equally_likely():
    for parameter in ({"min": 2, "max": 9}, {"values": list("abcdefgh")}):
        counts = np.unique(draws(3000, **parameter), return_counts=True)[1]
        assert (len(counts), stats.chisquare(counts).pvalue > 0.01) == (8, True)


def test_bounds_imply_the_distribution():
    assert set(draws(200, min=2, max=5)) == {2, 3, 4, 5}
    assert len(set(draws(200, min=2, max=5.0))) == 200


def test_choices_follow_their_probabilities():
    drawn = draws(values=["a", "b", "c"], probabilities=[0.2, 0.8, 0])
    assert set(drawn) == {"a", "b"}
    assert np.mean([x == "a" for x in drawn]) == pytest.approx(0.2, abs=0.03)


def test_a_grid_has_each_point_once_in_file_order():
    spec = sweep({"b": {"values": [1, 1.0, True, 1]}, "a": {"min": 3, "max": 4}, "c": {"value": "x"}}, "grid")
    assert (spec.grid_size, spec.trial_count) == (6, 6)
    points = [repr(tuple(params_of(spec, number).values())) for number in range(6)]
    assert points == [repr((b, a, "x")) for b in (1, 1.0, True) for a in (3, 4)]


def test_a_huge_grid_is_never_expanded():
    spec = sweep({f"p{i}": {"min": 0, "max": 9} for i in range(30)}, "grid")
    assert (spec.grid_size, spec.trial_count) == (10**30, 9)
    assert list(params_of(spec, 123).values())[-4:] == [0, 1, 2, 3]


def test_a_trial_depends_on_the_seed_and_its_number_alone():
    lr = {"lr": {"min": 0.0, "max": 1.0}}
    spec, larger, reseeded = sweep(lr), sweep({"other": lr["lr"]} | lr, run_cap=99), sweep(lr, seed=1)
    assert params_of(spec, 5)["lr"] == params_of(larger, 5)["lr"] != params_of(larger, 5)["other"]
    assert params_of(spec, 5) != params_of(reseeded, 5)
    assert sampling.trial_seed(spec, 5) == sampling.trial_seed(larger, 5)
    assert len({sampling.trial_seed(s, n) for s in (spec, reseeded) for n in range(100)}) == 200


def test_seeds_and_draws_match_their_golden_values():
    spec = sweep({"a": {"min": 0.0, "max": 1.0}, "b": {"min": 0, "max": 999}, "c": {"values": list("wxyz")}})
    assert [(sampling.trial_seed(spec, n), params_of(spec, n)) for n in range(2)] == [
        (775064679, {"a": 0.4331251592919029, "b": 220, "c": "x"}),
        (1406862016, {"a": 0.702487640125142, "b": 249, "c": "x"}),
    ]


def all_distinct(samples):
    return len({json.dumps(params, sort_keys=True) for params in samples}) == len(samples)


OPTIMIZERS = {
    "momentum": {"values": [0.0, 0.9], "when": {"optimizer": ["sgd", "rmsprop"]}},
    "nesterov": {"values": [True, False], "when": {"momentum": 0.9, "optimizer": "sgd"}},
    "optimizer": {"values": ["sgd", "rmsprop", "adam"]},
    "adam": {
        "when": {"optimizer": "adam"},
        "parameters": {"eps": {"value": 1e-8}, "b": {"min": 1, "max": 2}},
    },
}
ALL_OPTIMIZERS = [
    {"momentum": 0.0, "optimizer": "sgd"},
    {"momentum": 0.9, "nesterov": True, "optimizer": "sgd"},
    {"momentum": 0.9, "nesterov": False, "optimizer": "sgd"},
    {"momentum": 0.0, "optimizer": "rmsprop"},
    {"momentum": 0.9, "optimizer": "rmsprop"},
    {"optimizer": "adam", "adam": {"eps": 1e-8, "b": 1}},
    {"optimizer": "adam", "adam": {"eps": 1e-8, "b": 2}},
]


def test_a_conditional_parameter_is_present_only_when_its_condition_holds():
    assert first(sweep(OPTIMIZERS, "grid"), 99) == ALL_OPTIMIZERS
    drawn = first(sweep(OPTIMIZERS), 40)
    assert all(params in ALL_OPTIMIZERS for params in drawn)
    assert all_distinct(drawn[:7])


def test_a_condition_finds_its_neighbour_first_and_others_by_dotted_name():
    inner = {"on": {"values": [1, 2]}, "x": {"value": "inner", "when": {"on": 2}}}
    spec = sweep(
        {"on": {"value": 2}, "g": {"parameters": inner}, "y": {"value": 0, "when": {"g.on": 1}}}, "grid"
    )
    assert first(spec, 9) == [{"on": 2, "g": {"on": 1}, "y": 0}, {"on": 2, "g": {"on": 2, "x": "inner"}}]


@pytest.mark.parametrize("seed", range(30))
def test_a_grid_with_any_conditions_has_each_point_once_and_can_number_it(seed):
    rng = random.Random(seed)
    parameters = {}
    for name in "abcde":
        on = rng.sample(list(parameters), rng.randint(0, min(2, len(parameters))))
        when = {other: rng.sample([0, 1, 2], rng.randint(1, 2)) for other in on}
        parameters[name] = {"min": 0, "max": 2} | ({"when": when} if when else {})
    expected = set()
    for values in itertools.product(range(3), repeat=5):
        point = {}
        for name, value in zip(parameters, values, strict=True):
            if all(point.get(other) in wanted for other, wanted in parameters[name].get("when", {}).items()):
                point[name] = value
        expected.add(frozenset(point.items()))

    spec = sweep(dict(rng.sample(list(parameters.items()), 5)), "grid")
    points = first(spec, 999)
    assert (len(points), {frozenset(point.items()) for point in points}) == (len(expected), expected)
    assert [spec.grid.index(spec.space.point(point)) for point in points] == list(range(len(points)))


def test_a_huge_conditional_grid_is_counted_and_never_expanded():
    switches = {f"use{i}": {"values": [False, True]} for i in range(60)}
    sizes = {f"size{i}": {"min": 1, "max": 9, "when": {f"use{i}": True}} for i in range(60)}
    assert sweep(switches | sizes, "grid").grid_size == 10**60


@pytest.mark.parametrize(
    ("parameter", "size"),
    [
        ({"values": [1, 2, 3, 4], "probabilities": [0.999997, 1e-6, 2e-6, 0]}, 3),
        ({"min": -5, "max": 194}, 200),
        ({"distribution": "q_uniform", "min": 0.05, "max": 0.55, "q": 0.1}, 5),
        ({"distribution": "q_log_uniform_values", "min": 8, "max": 1024, "q": 8}, 128),
        ({"distribution": "q_beta", "a": 50, "b": 1, "q": 0.25}, 5),
        ({"distribution": "log_uniform_values", "min": 0.1, "max": 0.1}, 1),
    ],
)
def test_a_random_search_repeats_nothing_while_a_point_is_untried(parameter, size):
    drawn = [params["x"] for params in first(sweep({"x": parameter}), size + 20)]
    assert len(set(drawn[:size])) == len(set(drawn)) == size


def test_a_sampler_rebuilt_from_stored_trials_suggests_the_same_next_point():
    spec = sweep(OPTIMIZERS)
    sampler, expected = sampling.Sampler(spec), first(spec, 6)
    for params in json.loads(json.dumps(expected[:5])):
        sampler.mark_tried(params)
    assert sampler.suggest(5) == expected[5]


@pytest.mark.parametrize("method", ["grid", "random"])
def test_points_to_try_first_come_first_and_do_not_come_again(method):
    try_first = [{"optimizer": "adam", "adam": {"b": 2}}, {"optimizer": "rmsprop", "momentum": 0}]
    points = first(sweep(OPTIMIZERS, method, try_first=try_first), 7)
    assert json.dumps(points[:2]) == json.dumps([ALL_OPTIMIZERS[6], ALL_OPTIMIZERS[3]])
    assert all_distinct(points)


def test_a_point_to_try_first_may_leave_parameters_to_the_search():
    parameters = {
        "lr": {"distribution": "log_uniform_values", "min": 1e-4, "max": 1},
        "p": {"min": 0.0, "max": 1},
    }
    (point,) = first(sweep(parameters, try_first=[{"lr": 1}]), 1)
    assert repr(point) == repr({"lr": 1.0, "p": params_of(sweep(parameters), 0)["p"]})


REAL = {"lr": {"min": 0.0, "max": 1.0}}
METRIC = {"metric": {"name": "m"}}


@pytest.mark.parametrize(
    ("parameters", "keys", "key", "message"),
    [
        ({"a": {"value": 1, "when": {"lrr": 1}}} | REAL, {}, "parameters.a.when.lrr", "did you mean 'lr'"),
        ({"a": {"value": 1, "when": {"lr": 1}}} | REAL, {}, "parameters.a.when.lr", "at most 1,000 possible"),
        (
            {"a": {"value": 1, "when": {"b": "y"}}, "b": {"values": ["x"]}},
            {},
            "parameters.a.when.b",
            'values: "x"',
        ),
        (
            {"a": {"value": 1, "when": {"b": 1}}, "b": {"value": 1, "when": {"a": 1}}},
            {},
            "parameters.a",
            "form a cycle",
        ),
        ({"a": {"value": 1, "when": {"a": 1}}}, {}, "parameters.a", "form a cycle"),
        (REAL, {"try_first": [{"lr": 2}]}, "try_first[0].lr", "from 0 to 1"),
        (REAL, {"try_first": [{"lr": "big"}]}, "try_first[0].lr", "from 0 to 1"),
        (REAL, {"try_first": [{"rl": 1}]}, "try_first[0].rl", "not a parameter"),
        (REAL, {"try_first": [{"lr": 1}, {"lr": 1.0}]}, "try_first[1]", "repeats"),
        (OPTIMIZERS, {"try_first": [{"momentum": 0.9}]}, "try_first[0].momentum", "only when optimizer is"),
        (OPTIMIZERS, {"try_first": [{"adam": 1}]}, "try_first[0].adam", "must be a mapping"),
        (REAL, {"method": "bayes"}, "metric", "required by method: bayes"),
        (REAL, {"method": "bayes", "run_cap": None} | METRIC, "run_cap", "number of trials"),
        (REAL, {"pbt": {}}, "pbt", "unless `method` is pbt"),
        (REAL, {"method": "pbt", "pbt": {"mutate": ["l"]}} | METRIC, "pbt.mutate", "did you mean 'lr'"),
        ({"width": {"values": [8, 16]}}, {"method": "pbt"} | METRIC, "pbt.mutate", "a parameter that varies"),
        (
            REAL,
            {"early_terminate": {"type": "median", "eta": 2}} | METRIC,
            "early_terminate.eta",
            "not a key",
        ),
        (REAL, {"time_budget": "soon"}, "time_budget", "15m"),
        (REAL, {"trial_timeout": 0}, "trial_timeout", "above 0"),
        (REAL, {"requirements": ["timm", "-r /etc/x"]}, "requirements[1]", "must name one package"),
        (REAL, {"priority": 0}, "priority", "greater than"),
    ],
)
def test_an_invalid_search_is_rejected_with_its_key(parameters, keys, key, message):
    with pytest.raises(SpecError) as caught:
        sweep(parameters, **keys)
    (error,) = caught.value.mistakes
    assert (error.key, message in error.message) == (key, True), error


def test_a_sweep_with_search_and_limit_keys_is_stored_and_read_back_unchanged():
    keys = {"try_first": [{"z": None}], "time_budget": "1h 30m", "trial_timeout": 5, "retries": 2} | METRIC
    spec = sweep(OPTIMIZERS | {"z": {"values": [None, 1]}}, "pbt", early_terminate={"type": "median"}, **keys)
    assert (spec.time_budget, [leaf.label for leaf in spec.pbt.mutated(spec.space)]) == (5400, ["momentum"])
    again = loading.load_dict(spec.to_json()).spec
    assert (again.to_json(), first(again, 9)) == (spec.to_json(), first(spec, 9))
