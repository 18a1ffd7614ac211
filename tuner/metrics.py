"""Metric values: as strict JSON holds them (the non-finite ones are strings), shown, and compared."""

import math
from collections.abc import Mapping, Sequence
from itertools import zip_longest

Metrics = dict[str, float]
EncodedMetrics = dict[str, float | str]
Report = tuple[int, Metrics]  # with the count of completed steps


def encode(metrics: Mapping[str, float]) -> EncodedMetrics:
    return {name: _encode(value) for name, value in metrics.items()}


def decode(metrics: Mapping[str, float | str]) -> Metrics:
    return {name: float(value) if isinstance(value, str) else value for name, value in metrics.items()}


def display(value: object) -> str:
    """A metric or parameter value, short enough for a table."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def display_all(values: Mapping[str, object]) -> str:
    return " ".join(f"{name}={display(value)}" for name, value in values.items())


def first_difference(expected: Sequence[Report], found: Sequence[Report]) -> tuple[int, str] | None:
    """The step at which two runs' reports part, and how. NaN equals NaN."""
    for ours, theirs in zip_longest(expected, found):
        if ours is None or theirs is None or ours[0] != theirs[0]:
            return min(
                report[0] for report in (ours, theirs) if report
            ), "one run has a report that the other lacks"
        for name in {**ours[1], **theirs[1]}:
            was, now = (repr(metrics.get(name)) for metrics in (ours[1], theirs[1]))
            if was != now:
                return ours[0], f"the metric {name!r} is {now} in place of {was}"
    return None


def _encode(value: float) -> float | str:
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return value
