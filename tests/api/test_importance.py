"""Importance, on objectives whose answer is known."""

import math
import random

import pytest

from tuner.spec import loading, sampling
from tuner.states import State

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)

PARAMETERS = {
    "opt": {"values": ["sgd", "adam", "rmsprop"]},
    "wd": {"values": [0, 1e-5, 1e-4, 1e-3, 0.1]},
    "lr": {"distribution": "log_uniform_values", "min": 1e-6, "max": 1},
    "momentum": {"min": 0.0, "max": 1.0, "when": {"opt": "sgd"}},
    "<b>": {"min": 1, "max": 100},
}
OBJECTIVES = {
    "opt": lambda p, rng: {"sgd": 0.9, "adam": 0.2, "rmsprop": 0.5}[p["opt"]] + rng.gauss(0, 0.02),
    "wd": lambda p, rng: float(p["wd"] == 1e-5) + rng.gauss(0, 0.02),
    "lr": lambda p, rng: (math.log10(p["lr"]) + 4) ** 2,
    "momentum": lambda p, rng: 2 * p.get("momentum", 0.5),
    "<b>": lambda p, rng: 1e300 if rng.random() < 0.02 else p["<b>"],
    "noise": lambda p, rng: rng.random(),
}


@pytest.mark.parametrize("seed", [0, 1])
def test_the_parameter_that_sets_the_chosen_metric_is_found_and_noise_gets_no_ranking(api, seed):
    keys = {"method": "random", "run_cap": 60, "seed": seed, "parameters": PARAMETERS}
    sweep_id, rng = api.submit(**keys), random.Random(seed)
    points = sampling.samples(loading.load_dict(keys | {"entrypoint": "a:b"}).spec)
    for number, params in zip(range(60), points, strict=False):
        metrics = {name: objective(params, rng) for name, objective in OBJECTIVES.items()}
        api.add_trial(sweep_id, number, params, state=State.COMPLETED, metrics=metrics)

    def shares(metric):
        figure = api.http.get(f"/sweeps/{sweep_id}/charts/importance", params={"metric": metric}).json()
        bars = figure["data"] and zip(
            figure["layout"]["yaxis"]["ticktext"], figure["data"][0]["x"], strict=True
        )
        return dict(bars)

    for name in ("opt", "wd", "lr"):
        assert shares(name)[name] > 0.9, name
    assert shares("<b>")["&lt;b&gt;"] > 0.9
    conditional = shares("momentum")  # it matters only together with `opt`
    assert conditional["momentum"] > 0.4
    assert conditional["momentum"] + conditional["opt"] > 0.9
    assert shares("noise") == {}
