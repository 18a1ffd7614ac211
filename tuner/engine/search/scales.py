"""The coordinates in which `bayes` searches: a number by its quantile, and a choice by its position."""

import math
from collections.abc import Callable
from contextlib import suppress
from statistics import NormalDist
from typing import Any, NamedTuple

from tuner.spec import domains
from tuner.spec.parameters import Parameter


class Scale(NamedTuple):
    choices: int | None  # None for a number, whose coordinate is from 0 to 1
    to_search: Callable[[Any], Any]
    to_value: Callable[[Any], Any]


def scale_of(parameter: Parameter) -> Scale:
    axis = domains.axis(parameter, drawable=True)
    if axis and (parameter.choices is not None or axis.length == 1):
        return Scale(axis.length, axis.position, axis.at)
    cdf, quantile = _cdf_and_quantile(parameter)
    is_logarithmic = "log" in parameter.distribution

    def to_search(value: float) -> float:
        with suppress(ValueError):  # `q` may have rounded it to 0, which has no logarithm
            return min(max(float(cdf(math.log(value) if is_logarithmic else value)), 0.0), 1.0)
        return 0.0

    def to_value(share: float) -> float:
        number = float(quantile(min(max(share, 1e-12), 1 - 1e-12)))
        return domains.nearest(parameter, math.exp(number) if is_logarithmic else number)

    return Scale(None, to_search, to_value)


def _cdf_and_quantile(parameter: Parameter) -> tuple[Callable[[float], float], Callable[[float], float]]:
    """Of the value, or for a logarithmic distribution of its logarithm."""
    name, keys = parameter.distribution, parameter.keys
    if name.endswith("normal"):
        normal = NormalDist(keys.get("mu", 0), keys.get("sigma", 1))
        return normal.cdf, normal.inv_cdf
    if name.endswith("beta"):
        from scipy.stats import beta  # slow to import

        frozen = beta(keys.get("a", 1), keys.get("b", 1))
        return frozen.cdf, frozen.ppf
    low, high = domains.bounds(parameter)
    if "log" in name:
        low, high = math.log(low), math.log(high)
    elif name == "int_uniform":
        low, high = low - 0.5, high + 0.5
    return lambda value: (value - low) / (high - low), lambda share: low + share * (high - low)
