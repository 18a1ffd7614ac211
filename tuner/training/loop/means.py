"""Computes means of per-sample values that do not depend on which worker held which sample."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from tuner.errors import TrainingError

Sums = dict[str, tuple[float, int]]


class Unread(NamedTuple):
    """The arguments for a later call of `sums`."""

    values: dict[str, Any]
    samples: int


def sums_without_waiting(values: dict[str, Any], samples: int) -> list[Sums | Unread]:
    """Like `sums`, with one item for each name. A tensor on a GPU is copied there, and left for `read`."""
    return [
        Unread({name: value.detach().clone()}, samples)
        if isinstance(value, torch.Tensor) and not value.is_cpu
        else sums({name: value}, samples)
        for name, value in values.items()
    ]


def read(part: Sums | Unread) -> Sums:
    return sums(*part) if isinstance(part, Unread) else part


def sums(values: Any, samples: int) -> Sums:
    """Return (sum, count) for each name in `values`. A scalar counts as the mean over `samples` samples."""
    if not isinstance(values, Mapping):
        raise TrainingError(
            "return per-sample values by name, such as {'accuracy': predicted == labels}, "
            f"not {type(values).__name__}"
        )
    result = {}
    for name, value in values.items():
        try:
            if isinstance(value, torch.Tensor):
                value = value.detach().cpu().double().numpy()
            array = np.asarray(value, dtype=np.float64)
        except (TypeError, ValueError, RuntimeError) as error:
            raise TrainingError(
                f"{name!r} must be a tensor, an array or a list of numbers: {error}"
            ) from None
        result[name] = (float(array.sum()), array.size) if array.ndim else (float(array) * samples, samples)
    return result


def means(parts: Iterable[Sums]) -> dict[str, float]:
    """Return the mean for each name. The order of `parts` must not depend on the number of workers."""
    totals: Sums = {}
    for part in parts:
        for name, (value, count) in part.items():
            so_far, counted = totals.get(name, (0.0, 0))
            totals[name] = so_far + value, counted + count
    return {name: value / count if count else float("nan") for name, (value, count) in totals.items()}
