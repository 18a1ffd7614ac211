"""The parameters that `bayes` gives trials before it has a model."""

import math
from itertools import islice
from statistics import NormalDist

import pytest
from scipy.stats import beta

from tuner.spec import loading, sampling
from tuner.suggesting.answers import Proposal

SHARE = {"min": 0.0, "max": 1.0}
ASKED_SHARE = {"type": "float", "low": 0.0, "high": 1.0, "step": None, "log": False}


def sweep(parameters, **keys):
    base = {"entrypoint": "a:b", "method": "bayes", "run_cap": 99, "metric": {"name": "m"}}
    return loading.load_dict(base | {"parameters": parameters} | keys).spec


def first(count, parameters, **keys):
    return list(islice(sampling.samples(sweep(parameters, **keys)), count))


def asked(spec, number, name="y"):
    return sampling.answers(spec, number, {}, Proposal()).to(name, ASKED_SHARE)


def fifths(shares):
    return sorted(int(5 * share) for share in shares)


@pytest.mark.parametrize(
    ("parameter", "middle", "share_of"),
    [
        ({"min": 2.0, "max": 4.0}, 3, lambda x: (x - 2) / 2),
        (
            {"distribution": "log_uniform_values", "min": 1e-4, "max": 1},
            1e-2,
            lambda x: 1 + math.log10(x) / 4,
        ),
        ({"distribution": "normal", "mu": 3, "sigma": 2}, 3, NormalDist(3, 2).cdf),
        ({"min": 1, "max": 15}, 8, lambda x: (x - 0.5) / 15),
        ({"values": [32, 64, 128, 256, 512]}, 128, lambda x: (math.log2(x) - 4.5) / 5),
    ],
)
def test_the_middle_comes_first_and_then_each_five_trials_cover_every_fifth(parameter, middle, share_of):
    for seed in range(5):
        values = [each["x"] for each in first(11, {"x": parameter, "y": SHARE}, seed=seed)]
        assert values[0] == pytest.approx(middle)
        assert fifths(map(share_of, values[1:6])) == fifths(map(share_of, values[6:])) == [0, 1, 2, 3, 4]


def test_probabilities_and_a_beta_distribution_are_followed():
    kind = {"values": list("abc"), "probabilities": [0.8, 0, 0.2]}
    middle, *others = first(6, {"kind": kind, "x": {"distribution": "beta", "a": 2, "b": 8}})
    assert sorted(each["kind"] for each in others) == list("aaaac")
    shares = beta(2, 8).cdf([middle["x"], *sorted(each["x"] for each in others)])
    assert shares == pytest.approx([0.5, 0.1, 0.3, 0.5, 0.7, 0.9], abs=0.14)


def test_parameters_seeds_and_hypercubes_have_orders_of_their_own():
    designs = [first(21, {"x": SHARE, "y": SHARE}, seed=seed)[1:] for seed in (0, 1)]
    orders = [[int(5 * each[name]) for each in design] for design in designs for name in "xy"]
    assert len(set(map(tuple, orders))) == 4
    assert all(order[:10] != order[10:] for order in orders)


def test_a_finite_space_repeats_no_point():
    points = first(6, {"a": {"values": [0, 1]}, "b": {"values": list("xyz")}})
    assert len({tuple(each.values()) for each in points}) == 6


def test_an_objective_gets_the_same_design_and_repeats_share_it():
    spec = sweep({"x": SHARE}, repeats=2)
    answers = [asked(spec, number) for number in range(12)]
    assert answers[::2] == answers[1::2] == [each["y"] for each in first(6, {"y": SHARE})]


def test_a_point_to_try_first_takes_the_place_of_the_middle():
    given, *others = first(6, {"x": SHARE, "y": SHARE}, try_first=[{"x": 0.9}])
    assert (given, fifths(each["x"] for each in others)) == ({"x": 0.9, "y": 0.5}, [0, 1, 2, 3, 4])


@pytest.mark.parametrize("keys", [{"warm_start": "earlier"}, {"study": {"name": "s", "next_number": 1}}])
def test_a_search_that_goes_on_does_not_try_the_middle_again(keys):
    spec = sweep({"x": SHARE}, **keys)
    stated = [each["x"] for each in islice(sampling.samples(spec), 5)]
    for shares in (stated, [asked(spec, number) for number in range(5)]):
        assert (0.5 in shares, fifths(shares)) == (False, [0, 1, 2, 3, 4])
