"""The range that an objective gives for a parameter, in the short JSON form of Optuna's distributions.

A number's place in its range is its share, from 0 to 1. Uniform shares give the range's own distribution.
"""

import json
import math
from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from tuner.suggesting import plain_data

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

# `type` is float or int, with `low`, `high`, `step` and `log`. Or it is categorical, with the labels of the
# `choices`, and their `texts` if JSON changes any.
Range = dict[str, Any]


def of(distribution: "BaseDistribution") -> Range:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if isinstance(distribution, CategoricalDistribution):
        choices, labels = distribution.choices, plain_data.labels(distribution.choices)
        texts = [plain_data.text_of(choice) for choice in choices]
        is_plain = texts == list(map(repr, labels))
        return {"type": "categorical", "choices": labels} | ({} if is_plain else {"texts": texts})
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    low, high, kind = distribution.low, distribution.high, type(distribution.low).__name__
    if not math.isfinite(high - low):
        raise ValueError(f"a range must be finite, and this one is from {low} to {high}")
    return {"type": kind, "low": low, "high": high, "step": distribution.step, "log": bool(distribution.log)}


def distribution(of_range: Range, known: Sequence[Any] = ()) -> "BaseDistribution":
    """`known` are objects that may be among its choices."""
    from optuna.distributions import CategoricalDistribution, json_to_distribution

    if "texts" not in of_range:
        return json_to_distribution(json.dumps(of_range))
    by_label = dict(zip(map(plain_data.key, plain_data.labels(known)), known, strict=True))
    pairs = zip(of_range["choices"], of_range["texts"], strict=True)
    return CategoricalDistribution(
        [by_label.get(plain_data.key(p[0]), plain_data.restored(*p)) for p in pairs]
    )


def count(of_range: Range) -> int | None:
    """The number of its values, or None if they are continuous."""
    if "choices" in of_range:
        return len(of_range["choices"])
    if not of_range["step"]:
        return 1 if of_range["low"] == of_range["high"] else None
    return round((_exact(of_range["high"]) - _exact(of_range["low"])) / _exact(of_range["step"])) + 1


def at(of_range: Range, index: int) -> Any:
    if "choices" in of_range:
        return of_range["choices"][index]
    if of_range["type"] == "int":
        return of_range["low"] + index * of_range["step"]
    return min(float(_exact(of_range["low"]) + index * _exact(of_range["step"] or 0)), of_range["high"])


def position(of_range: Range, label: Any) -> int | None:
    """Among its choices. As in Optuna, 1 also stands for 1.0."""
    keys, choices = list(map(plain_data.key, of_range["choices"])), of_range["choices"]
    key = plain_data.key(label)
    return keys.index(key) if key in keys else choices.index(label) if label in choices else None


def contains(of_range: Range, value: Any) -> bool:
    if "choices" in of_range:
        return position(of_range, value) is not None
    if type(value) not in (int, float) or not of_range["low"] <= value <= of_range["high"]:
        return False
    steps = (value - of_range["low"]) / of_range["step"] if of_range["step"] else 0
    return bool(abs(steps - round(steps)) < 1e-8)


def value_at(of_range: Range, share: float) -> Any:
    if not of_range.get("log") and (values := count(of_range)):
        return at(of_range, min(int(share * values), values - 1))
    low, high = _ends(of_range)
    number = low + share * (high - low)
    number = math.exp(number) if of_range["log"] else number
    return min(max(round(number) if of_range["type"] == "int" else number, of_range["low"]), of_range["high"])


def share_of(of_range: Range, number: float) -> float:
    """A number outside the range counts as the nearest end."""
    (low, high), number = _ends(of_range), min(max(number, of_range["low"]), of_range["high"])
    return ((math.log(number) if of_range["log"] else number) - low) / (high - low) if high > low else 0.5


def as_parameter(of_range: Range) -> dict[str, Any]:
    """The entry under `parameters` that is closest to it."""
    if "choices" in of_range:
        return {"values": of_range["choices"]}
    bounds = {"min": of_range["low"], "max": of_range["high"]}
    return bounds | ({"distribution": "log_uniform_values"} if of_range["log"] else {})


def _ends(of_range: Range) -> tuple[float, float]:
    """Half a step further out, so that the first and last values are as likely as their neighbours."""
    half = (of_range["step"] or 0) / 2
    low, high = of_range["low"] - half, of_range["high"] + half
    return (math.log(low), math.log(high)) if of_range["log"] else (low, high)


def _exact(number: float) -> Decimal:
    """So that three steps of 0.1 are 0.3."""
    return Decimal(str(number))
