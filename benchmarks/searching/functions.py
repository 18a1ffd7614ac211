"""Test functions over spaces like those that users have, searched one trial at a time with no early stopping.

Each seed moves a function's optimum. A result is the regret: the distance from the best possible value.
"""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import optuna

from tuner.engine.messages import History, Observation
from tuner.engine.search.suggestions import Suggestions
from tuner.spec import loading
from tuner.states import State

TRIALS = 60

Params = Mapping[str, Any]
_SHARE = {"min": 0.0, "max": 1.0}


@dataclass(frozen=True)
class Function:
    """`losses` has one for each objective, with 0 as the best. It is empty for a trial that fails."""

    parameters: dict[str, dict[str, Any]]
    losses: Callable[[Params, int], Sequence[float]]
    objectives: int = 1
    excess: Callable[[Params, int], float] | None = None  # of a constraint, which holds up to 0
    noise: float = 0.0  # the deviation of what the searcher is told


def _drawn(*labels: object) -> float:
    return random.Random(repr(labels)).random()


def _gap(params: Params, name: str, *labels: object) -> float:
    """From the best share."""
    return float(params[name] - 0.1 - 0.8 * _drawn(name, *labels))


def _penalty(options: Sequence[Any], chosen: Any, *labels: object) -> float:
    """From 0 for the best option to 1, in a random order."""
    return sorted(options, key=lambda each: _drawn(each, *labels)).index(chosen) / (len(options) - 1)


def _shares(count: int, prefix: str = "x", **keys: Any) -> dict[str, dict[str, Any]]:
    return {f"{prefix}{index}": _SHARE | keys for index in range(count)}


def _choices(count: int, options: str) -> dict[str, dict[str, Any]]:
    return {f"c{index}": {"values": list(options)} for index in range(count)}


def _network(params: Params, seed: int) -> list[float]:
    """The best rate depends on the optimizer and on the batch size, and too high a rate diverges."""
    best = -4 + 1.5 * _drawn(params["optimizer"], seed) + math.log10(params["batch"] / 16) / 2
    gap = math.log10(params["rate"]) - best
    sizes = abs(params["layers"] - 2 - round(4 * _drawn(seed))) / 8 + abs(math.log2(params["batch"]) - 6) / 10
    kinds = _penalty("abcd", params["optimizer"], seed) / 2 + _penalty("xyz", params["activation"], seed) / 5
    return [] if gap > 1.5 else [gap**2 / 3 + sizes + kinds + _gap(params, "dropout", seed) ** 2]


def _ackley(params: Params, seed: int) -> list[float]:
    gaps = [4 * _gap(params, f"x{i}", seed) for i in range(3)]
    gaps += [2 * _penalty("abcd", params[f"c{i}"], i, seed) for i in range(4)]
    waves = math.exp(sum(math.cos(2 * math.pi * gap) for gap in gaps) / 7)
    return [20 + math.e - 20 * math.exp(-0.2 * math.hypot(*gaps) / 7**0.5) - waves]


def _rosenbrock(params: Params, seed: int) -> list[float]:
    x = [1 + 3 * _gap(params, f"x{i}", seed) for i in range(3)]
    x += [1 + (params[f"n{i}"] - round(12 * _drawn(i, seed))) / 4 for i in range(2)]
    return [sum(100 * (b - a**2) ** 2 + (1 - a) ** 2 for a, b in pairwise(x))]


def _only_choices(params: Params, seed: int) -> list[float]:
    penalties = [_penalty("abcde", params[f"c{i}"], i, seed) for i in range(8)]
    return [sum(each / (1 + i / 2) for i, each in enumerate(penalties)) + penalties[0] * penalties[1]]


def _many_choices(params: Params, seed: int) -> list[float]:
    backbone = _penalty([f"m{i}" for i in range(30)], params["backbone"], seed)
    return [backbone + 4 * _gap(params, "x0", seed) ** 2 + _gap(params, "x1", seed) ** 2]


def _models(params: Params, seed: int) -> list[float]:
    """Each model has three parameters of its own."""
    model = params["model"]
    own = sum(_gap(params, f"{model}{i}", seed) ** 2 * weight for i, weight in enumerate((3, 1, 0.3)))
    return [0.3 * _penalty("abcd", model, seed) + own + _gap(params, "x0", seed) ** 2]


def _tree(params: Params, seed: int) -> list[float]:
    """Two levels of choices, each with a parameter of its own."""
    branch = params["branch"]
    leaf = params[f"under_{branch}"]
    own = 4 * _gap(params, f"{leaf}0", seed) ** 2 + abs(_gap(params, f"{branch}0", seed))
    return [0.4 * _penalty("pqrs", leaf, seed) + own]


def _layers(params: Params, seed: int) -> list[float]:
    """As many widths as there are layers."""
    widths = sum(_gap(params, f"width{i}", seed) ** 2 for i in range(params["layers"])) / params["layers"]
    depth = abs(params["layers"] - 2 - round(2 * _drawn(seed))) / 10
    return [widths + depth + 3 * _gap(params, "x0", seed) ** 2]


def _thirty(params: Params, seed: int) -> list[float]:
    """A few parameters matter much, and the others little."""
    numbers = sum(_gap(params, f"x{i}", seed) ** 2 * 4 * 0.7**i for i in range(24))
    return [numbers + sum(_penalty("abc", params[f"c{i}"], i, seed) * 0.5 ** (i + 1) for i in range(6))]


def _bowl(params: Params, seed: int) -> list[float]:
    return [sum(_gap(params, f"x{i}", seed) ** 2 for i in range(4)) + _penalty("abc", params["c0"], seed) / 4]


def _front(params: Params, seed: int) -> list[float]:
    rest = (
        sum(abs(_gap(params, f"x{i}", seed)) for i in range(1, 4)) + _penalty("abc", params["c0"], seed) / 2
    )
    return [params["x0"], 1 - params["x0"] ** 0.5 + rest]


_NETWORK: dict[str, dict[str, Any]] = {
    "rate": {"distribution": "log_uniform_values", "min": 1e-6, "max": 1.0},
    "batch": {"values": [16, 32, 64, 128, 256]},
    "layers": {"min": 1, "max": 8},
    "optimizer": {"values": list("abcd")},
    "activation": {"values": list("xyz")},
    "dropout": _SHARE,
}
_MODELS = {"model": {"values": list("abcd")}} | _shares(1)
for _model in "abcd":
    _MODELS |= _shares(3, _model, when={"model": _model})
_TREE: dict[str, dict[str, Any]] = {"branch": {"values": list("ab")}}
for _branch, _leaves in (("a", "pq"), ("b", "rs")):
    _TREE[f"under_{_branch}"] = {"values": list(_leaves), "when": {"branch": _branch}}
    _TREE |= _shares(1, _branch, when={"branch": _branch})
    _TREE |= {f"{leaf}0": _SHARE | {"when": {f"under_{_branch}": leaf}} for leaf in _leaves}
_WIDTHS = {f"width{i}": _SHARE | {"when": {"layers": list(range(i + 1, 6))}} for i in range(5)}
_BOWL = _shares(4) | _choices(1, "abc")

FUNCTIONS = {
    "a network, which may diverge": Function(_NETWORK, _network),
    "the same with noise": Function(_NETWORK, _network, noise=0.1),
    "Ackley with choices": Function(_shares(3) | _choices(4, "abcd"), _ackley),
    "Rosenbrock with integers": Function(_shares(3) | _shares(2, "n", min=0, max=12), _rosenbrock),
    "eight choices": Function(_choices(8, "abcde"), _only_choices),
    "one of 30 backbones": Function(
        {"backbone": {"values": [f"m{i}" for i in range(30)]}} | _shares(2), _many_choices
    ),
    "30 parameters": Function(_shares(24) | _choices(6, "abc"), _thirty),
    "four models": Function(_MODELS, _models),
    "a tree of choices": Function(_TREE, _tree),
    "a width for each layer": Function({"layers": {"min": 1, "max": 5}} | _WIDTHS | _shares(1), _layers),
    "a constraint": Function(_BOWL, _bowl, excess=lambda p, seed: _gap(p, "x0", seed) + _gap(p, "x1", seed)),
    "two objectives": Function(_BOWL, _front, objectives=2),
}


def regret(tuner: str, name: str, seed: int) -> float:
    """Of the trial that seems best to the tuner. For two objectives, the area that its front lacks."""
    function, rng = FUNCTIONS[name], random.Random(seed)
    feasible: list[tuple[list[float], Sequence[float]]] = []  # as told, and as they are

    def evaluate(params: Params) -> tuple[list[float], float]:
        losses, excess = (
            function.losses(params, seed),
            function.excess(params, seed) if function.excess else 0,
        )
        told = [loss + rng.gauss(0, function.noise) for loss in losses]
        feasible.extend([(told, losses)] if losses and excess <= 0 else [])
        return told, excess

    (_with_tpe if tuner == "tpe" else _with_ours)(function, evaluate, seed)
    if function.objectives == 1:
        return min(feasible)[1][0]
    lowest, area = 1.0, 0.0
    for (first, second), (following, _) in pairwise([*sorted(told for told, _ in feasible), [1.0, 0.0]]):
        lowest = min(lowest, second)
        area += (following - first) * (1 - lowest)
    return 2 / 3 - area


Evaluate = Callable[[Params], tuple[list[float], float]]


def _with_ours(function: Function, evaluate: Evaluate, seed: int) -> None:
    metrics = [{"name": f"loss{index}"} for index in range(function.objectives)]
    keys = {"entrypoint": "a:b", "method": "bayes", "run_cap": TRIALS, "seed": seed, "metrics": metrics}
    spec = loading.load_dict(keys | {"parameters": function.parameters}).spec
    suggestions = Suggestions(History("", spec, 0, []))
    for number in range(TRIALS):
        losses, excess = evaluate(params := suggestions.take().params)
        score, *others = [-loss for loss in losses] or [math.nan]
        state = State.COMPLETED if losses else State.FAILED
        suggestions.observe([Observation(number, params, state, score, 1, tuple(others), max(excess, 0))])


def _with_tpe(function: Function, evaluate: Evaluate, seed: int) -> None:
    """A trial that diverges counts as very poor, since TPE would learn nothing from a failure."""

    def objective(trial: optuna.Trial) -> list[float]:
        for name, keys in function.parameters.items():
            when = {
                on: each if isinstance(each, list) else [each] for on, each in keys.get("when", {}).items()
            }
            if not all(trial.params.get(on) in allowed for on, allowed in when.items()):
                continue
            if "values" in keys:
                trial.suggest_categorical(name, keys["values"])
            elif type(keys["min"]) is int:
                trial.suggest_int(name, keys["min"], keys["max"])
            else:
                trial.suggest_float(name, keys["min"], keys["max"], log="distribution" in keys)
        losses, excess = evaluate(trial.params)
        if function.excess:
            trial.set_constraint("excess", excess)
        return losses or [1e9]

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=seed)
    optuna.create_study(directions=["minimize"] * function.objectives, sampler=sampler).optimize(
        objective, TRIALS
    )
