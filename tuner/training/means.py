"""Means of per-sample values, which come out the same however the samples were spread over workers."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from tuner.errors import TrainingError

Sums = dict[str, tuple[float, int]]


def sums(values: Any, samples: int) -> Sums:
    """Each name's sum and count. A single number stands for the mean over `samples`."""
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
    """`parts` must come in an order that does not depend on the workers."""
    totals: Sums = {}
    for part in parts:
        for name, (value, count) in part.items():
            so_far, counted = totals.get(name, (0.0, 0))
            totals[name] = so_far + value, counted + count
    return {name: value / count if count else float("nan") for name, (value, count) in totals.items()}
