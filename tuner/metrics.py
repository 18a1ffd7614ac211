"""Metric values as strict JSON holds them: the non-finite ones are strings."""

import math
from collections.abc import Mapping

Metrics = dict[str, float]
EncodedMetrics = dict[str, float | str]


def encode(metrics: Mapping[str, float]) -> EncodedMetrics:
    return {name: _encode(value) for name, value in metrics.items()}


def decode(metrics: Mapping[str, float | str]) -> Metrics:
    return {name: float(value) if isinstance(value, str) else value for name, value in metrics.items()}


def display(value: object) -> str:
    """A metric or parameter value, short enough for a table."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def display_all(values: Mapping[str, object]) -> str:
    return " ".join(f"{name}={display(value)}" for name, value in values.items())


def _encode(value: float) -> float | str:
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return value
