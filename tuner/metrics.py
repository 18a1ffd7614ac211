"""Encodes, formats and compares metric values.

JSON has no NaN or infinity, so those are encoded as strings.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

MAX_OBJECTIVES = 10

# The names under which an Optuna objective's values are stored.
DEFAULT_METRIC = "value"
INTERMEDIATE_STEP = "step"  # beside the sweep's metric, in a report from `trial.report(value, step)`
CONSTRAINT_PREFIX = "constraint/"

Metrics = dict[str, float]
EncodedMetrics = dict[str, float | str]
Report = tuple[int, Metrics]  # the number of completed steps, and the metrics


class Bound(NamedTuple):
    """A constraint on one metric."""

    name: str
    low: float
    high: float

    def excess(self, value: float) -> float:
        """How far the value is outside the bounds, or 0. NaN is infinitely far."""
        if self.low <= value <= self.high:
            return 0.0
        return math.inf if math.isnan(value) else self.low - value if value < self.low else value - self.high


class Objective(NamedTuple):
    """A metric by which a sweep ranks its trials."""

    name: str
    sign: int = -1  # 1 if higher values are better
    summary: str | None = None  # if the sweep file states one
    window: int | None = None


class Counted(NamedTuple):
    """The value of an objective by which a trial counts."""

    value: float
    best_step: int | None = None  # if it is the value of the trial's best report


def default_names(count: int) -> list[str]:
    """For an objective that returns this many values. They are those of Optuna's own tables."""
    return [DEFAULT_METRIC] if count == 1 else [f"values_{index}" for index in range(count)]


def encode(metrics: Mapping[str, float]) -> EncodedMetrics:
    return {name: encode_value(value) for name, value in metrics.items()}


def decode(metrics: Mapping[str, float | str]) -> Metrics:
    return {name: float(value) if isinstance(value, str) else value for name, value in metrics.items()}


def are_equal(one: float | None, other: float | None) -> bool:
    """NaN equals NaN."""
    return one == other or (one != one and other != other)


def display(value: object) -> str:
    """Format a metric or parameter value briefly, for a table."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"


def display_all(values: Mapping[str, object]) -> str:
    return " ".join(f"{name}={display(value)}" for name, value in values.items())


def first_difference(expected: Sequence[Report], found: Sequence[Report]) -> tuple[int, str] | None:
    """Return the first step at which two runs' reports differ, with a description, or None.

    NaN equals NaN.
    """
    for left, right in zip_longest(expected, found):
        if left is None or right is None or left[0] != right[0]:
            return min(
                report[0] for report in (left, right) if report
            ), "one run has a report that the other lacks"
        for name in {**left[1], **right[1]}:
            was, now = (repr(metrics.get(name)) for metrics in (left[1], right[1]))
            if was != now:
                return left[0], f"the metric {name!r} is {now} in place of {was}"
    return None


def encode_value(value: float) -> float | str:
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return value
