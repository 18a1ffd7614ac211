import math

import numpy as np
import pytest
from scipy import stats

from tuner.spec import loading, space
from tuner.spec.distributions import DISTRIBUTIONS


def sweep(parameters, method="random", **keys):
    return loading.load_dict(
        {"entrypoint": "a:b", "method": method, "run_cap": 9, "parameters": parameters} | keys
    ).spec


def draws(count=10_000, **parameter):
    spec = sweep({"x": parameter})
    return [space.trial_params(spec, number)["x"] for number in range(count)]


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


def test_bounds_imply_the_distribution():
    assert set(draws(200, min=2, max=5)) == {2, 3, 4, 5}
    assert len(set(draws(200, min=2, max=5.0))) == 200


def test_choices_follow_their_probabilities():
    drawn = draws(values=["a", "b", "c"], probabilities=[0.2, 0.8, 0])
    assert set(drawn) == {"a", "b"}
    assert np.mean([x == "a" for x in drawn]) == pytest.approx(0.2, abs=0.03)


def test_a_grid_has_each_point_once_in_file_order():
    spec = sweep({"b": {"values": [1, 1.0, True, 1]}, "a": {"min": 3, "max": 4}, "c": {"value": "x"}}, "grid")
    assert (space.grid_size(spec), space.trial_count(spec)) == (6, 6)
    points = [repr(tuple(space.trial_params(spec, number).values())) for number in range(6)]
    assert points == [repr((b, a, "x")) for b in (1, 1.0, True) for a in (3, 4)]


def test_a_huge_grid_is_never_expanded():
    spec = sweep({f"p{i}": {"min": 0, "max": 9} for i in range(30)}, "grid")
    assert (space.grid_size(spec), space.trial_count(spec)) == (10**30, 9)
    assert list(space.trial_params(spec, 123).values())[-4:] == [0, 1, 2, 3]


def test_a_trial_depends_on_the_seed_and_its_number_alone():
    lr = {"lr": {"min": 0.0, "max": 1.0}}
    spec, larger, reseeded = sweep(lr), sweep({"other": lr["lr"]} | lr, run_cap=99), sweep(lr, seed=1)
    assert (
        space.trial_params(spec, 5)["lr"]
        == space.trial_params(larger, 5)["lr"]
        != space.trial_params(larger, 5)["other"]
    )
    assert space.trial_params(spec, 5) != space.trial_params(reseeded, 5)
    assert space.trial_seed(spec, 5) == space.trial_seed(larger, 5)
    assert len({space.trial_seed(s, n) for s in (spec, reseeded) for n in range(100)}) == 200


def test_seeds_and_draws_are_a_stored_format():
    spec = sweep({"a": {"min": 0.0, "max": 1.0}, "b": {"min": 0, "max": 999}, "c": {"values": list("wxyz")}})
    assert [(space.trial_seed(spec, n), space.trial_params(spec, n)) for n in range(2)] == [
        (775064679, {"a": 0.4331251592919029, "b": 220, "c": "x"}),
        (1406862016, {"a": 0.702487640125142, "b": 249, "c": "x"}),
    ]
