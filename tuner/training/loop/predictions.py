"""Joins the batches' per-sample values for `trial.predict`."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tuner.errors import TrainingError


def of_batch(values: Any, samples: int) -> dict[str, torch.Tensor]:
    if not isinstance(values, Mapping):
        example = "{'predicted': logits.argmax(1), 'label': labels}"
        raise TrainingError(
            f"return per-sample values by name, such as {example}, not {type(values).__name__}"
        )
    return {name: _as_tensor(name, value, samples) for name, value in values.items()}


def joined(batches: Sequence[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    for batch in (batch for batch in batches if batch.keys() != batches[0].keys()):
        raise TrainingError(f"every batch must give the same names, not {list(batches[0])} and {list(batch)}")
    for name in batches[0]:
        if len(shapes := sorted({tuple(batch[name].shape[1:]) for batch in batches})) > 1:
            raise TrainingError(
                f"a sample's {name!r} has the shape {shapes[0]} in one batch and {shapes[1]} in another: pad "
                "them to one shape, or flatten them"
            )
    return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}


def _as_tensor(name: str, value: Any, samples: int) -> torch.Tensor:
    try:
        tensor = torch.as_tensor(value).detach().to("cpu", copy=True)  # the function may reuse its buffer
    except (TypeError, ValueError, RuntimeError) as error:
        raise TrainingError(f"{name!r} must be a tensor, an array or a list of numbers: {error}") from None
    if tensor.ndim == 0 and samples > 1:  # `squeeze()` makes a batch of one sample a single number too
        raise TrainingError(f"{name!r} is one number for the whole batch: return a value for each sample")
    return torch.atleast_1d(tensor).contiguous()  # type: ignore[no-any-return]
