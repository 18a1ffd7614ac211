"""Loads and collates samples, with the same seeds in the main process as in a loader process."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from tuner.training.data.sampling import Position
from tuner.training.data.sharding import Cutting
from tuner.training.reproducibility import seeding

Collate = Callable[[Any], Any]


@dataclass(frozen=True)
class LoadTask:
    """A request to load the given shards of one batch."""

    seed: int
    position: Position
    indices: list[Any]
    shards: range


class ShardDataset(Dataset[dict[int, Any]]):
    """Wraps a map-style dataset. Indexing it with a LoadTask returns that task's collated shards."""

    def __init__(self, loader: DataLoader[Any], cutting: Cutting) -> None:
        self.dataset = loader.dataset
        self.user_init = loader.worker_init_fn
        self._collate = loader.collate_fn
        self._batched = loader.batch_sampler is not None
        self._cutting = cutting

    def __getitem__(self, task: LoadTask) -> dict[int, Any]:
        parts = self._cutting.parts(len(task.indices))
        # Use one thread, as a loader process does. The thread count changes the rounding of large transforms.
        threads = torch.get_num_threads()
        if threads > 1:
            torch.set_num_threads(1)
        try:
            return {shard: self._load(task, shard, parts[shard]) for shard in task.shards}
        finally:
            if threads > 1:
                torch.set_num_threads(threads)

    def _load(self, task: LoadTask, shard: int, part: slice) -> Any:
        if not self._cutting.by_rank:
            seeding.seed_all(task.seed, "load", task.position.step, shard)
            samples = self._fetch(task.indices[part])
        else:  # shard boundaries depend on the world size, so each sample gets its own seed
            samples = []
            for offset in range(part.start, part.stop) or [0]:
                seeding.seed_all(task.seed, "sample", task.position.epoch, task.position.samples + offset)
                samples += self._fetch([task.indices[offset]])
            if part.start == part.stop:
                return empty_batch(self._collate, samples[0])
        return self._collate(samples if self._batched else samples[0])

    def _fetch(self, indices: list[Any]) -> Any:
        if self._batched and (fetch_many := getattr(self.dataset, "__getitems__", None)):
            return fetch_many(indices)
        return [self.dataset[index] for index in indices]


def init_loader_process(worker_id: int) -> None:
    info = get_worker_info()
    assert info is not None
    wrapper = info.dataset
    assert isinstance(wrapper, ShardDataset)
    # The user's code expects its own dataset in get_worker_info(), for example to open files on it.
    object.__setattr__(info, "dataset", wrapper.dataset)
    if wrapper.user_init is not None:
        wrapper.user_init(worker_id)


@dataclass(frozen=True)
class CutAndCollate:
    """The `collate_fn` for an IterableDataset. It returns the shard sizes and the collated shards."""

    collate: Collate
    cutting: Cutting
    batched: bool

    def __call__(self, samples: Any) -> tuple[list[int], list[Any]]:
        if not self.batched:
            return [1], [self.collate(samples)]
        parts = [samples[part] for part in self.cutting.parts(len(samples))]
        # The number of random draws in collate_fn depends on the shard boundaries. Keep those draws from
        # advancing the generators that the dataset uses.
        seed = int(torch.randint(2**62, ()))
        with seeding.preserved():
            seeding.seed_all(seed)
            shards = [self.collate(part) if part else empty_batch(self.collate, samples[0]) for part in parts]
        return [len(part) for part in parts], shards


def empty_batch(collate: Collate, sample: Any) -> Any:
    """Return a batch of zero samples, with the structure that `collate` produces.

    The batch dimension is found by comparing a batch of one sample with a batch of two.
    """
    return _make_empty(collate([sample]), collate([sample, sample]))


def _make_empty(one: Any, two: Any) -> Any:
    if isinstance(one, torch.Tensor | np.ndarray):
        return one[tuple(slice(None if a == b else 0) for a, b in zip(one.shape, two.shape, strict=False))]
    if isinstance(one, list | tuple):
        return _same_type(
            one, [_make_empty(a, b) for a, b in zip(one, two, strict=True)] if len(one) == len(two) else []
        )
    return _with_fields(one, lambda key, item: _make_empty(item, _fields(two)[key]))


def to_device(batch: Any, device: torch.device) -> Any:
    """Move the batch's tensors to `device`, and keep the batch's structure."""
    if device.type == "cpu":
        return batch
    if isinstance(batch, torch.Tensor):
        return batch.to(device, non_blocking=True)
    if hasattr(batch, "to"):
        return batch.to(device)
    if isinstance(batch, list | tuple):
        return _same_type(batch, [to_device(item, device) for item in batch])
    return _with_fields(batch, lambda _, item: to_device(item, device))


def _same_type(sequence: Any, items: list[Any]) -> Any:
    return type(sequence)(*items) if hasattr(sequence, "_fields") else type(sequence)(items)


def _fields(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    return {name: getattr(value, name) for name in getattr(value, "__dataclass_fields__", ())}


def _with_fields(value: Any, convert: Callable[[Any, Any], Any]) -> Any:
    """Copy a mapping or a dataclass, with `convert` applied to each item. Return other values as is."""
    result: Any = copy.copy(value) if _fields(value) else value
    for key, item in _fields(value).items():
        if isinstance(value, Mapping):
            result[key] = convert(key, item)
        else:
            object.__setattr__(result, key, convert(key, item))
    return result
