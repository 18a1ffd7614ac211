"""Refuses a DataLoader subclass whose `__iter__` matters. A trial loads batches without calling it."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

from torch.utils.data import DataLoader

from tuner.errors import TrainingError
from tuner.training.reproducibility import seeding

_BATCHES = [object(), object(), object()]


class _GivesPlaceholders(DataLoader[Any]):
    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return iter(_BATCHES)


def check(kind: type) -> None:
    if inspect.getattr_static(kind, "__iter__") is not DataLoader.__iter__ and not _only_passes_batches_on(
        kind
    ):
        raise TrainingError(
            f"{kind.__name__} has an `__iter__` of its own, which a trial cannot call, because each worker "
            "loads only its part of a batch. Use a plain DataLoader, and change the batches in its "
            "`collate_fn`, in the dataset or in the loop. They are moved to the device for you"
        )


@cache
def _only_passes_batches_on(kind: type) -> bool:
    """True of a loader that prefetches in a thread. The probe has no attributes for `__iter__` to use."""
    with suppress(Exception), seeding.preserved():
        probe: DataLoader[Any] = object.__new__(type("Probe", (kind, _GivesPlaceholders), {}))
        return list(islice(probe, len(_BATCHES) + 1)) == _BATCHES
    return False
