"""Samples into batches, in the main process or a loader process, under seeds that do not depend on which."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from tuner.training import seeding
from tuner.training.data.sampling import Position
from tuner.training.data.sharding import Cutting

Collate = Callable[[Any], Any]


@dataclass(frozen=True)
class Task:
    """Some shards of one batch."""

    seed: int
    at: Position
    indices: list[Any]
    shards: range


class ShardDataset(Dataset[dict[int, Any]]):
    """Wraps a map-style dataset: its items are whole tasks."""

    def __init__(self, loader: DataLoader[Any], cutting: Cutting) -> None:
        self.dataset = loader.dataset
        self.user_init = loader.worker_init_fn
        self._collate = loader.collate_fn
        self._batched = loader.batch_sampler is not None
        self._cutting = cutting

    def __getitem__(self, task: Task) -> dict[int, Any]:
        parts = self._cutting.parts(len(task.indices))
        # A loader process has one thread, and the thread count changes the bits of large transforms.
        threads = torch.get_num_threads()
        if threads > 1:
            torch.set_num_threads(1)
        try:
            return {shard: self._load(task, shard, parts[shard]) for shard in task.shards}
        finally:
            if threads > 1:
                torch.set_num_threads(threads)

    def _load(self, task: Task, shard: int, part: slice) -> Any:
        if not self._cutting.by_rank:
            seeding.seed_all(task.seed, "load", task.at.step, shard)
            samples = self._fetch(task.indices[part])
        else:  # the cut changes with the world size, so each sample needs a seed of its own
            samples = []
            for offset in range(part.start, part.stop) or [0]:
                seeding.seed_all(task.seed, "sample", task.at.epoch, task.at.samples + offset)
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
    # Users' code reaches its own dataset through get_worker_info(), to open files in it for example.
    object.__setattr__(info, "dataset", wrapper.dataset)
    if wrapper.user_init is not None:
        wrapper.user_init(worker_id)


@dataclass(frozen=True)
class CutAndCollate:
    """The `collate_fn` for a stream: every shard's size, and every shard."""

    collate: Collate
    cutting: Cutting
    batched: bool

    def __call__(self, samples: Any) -> tuple[list[int], list[Any]]:
        if not self.batched:
            return [1], [self.collate(samples)]
        parts = [samples[part] for part in self.cutting.parts(len(samples))]
        # How many draws collating takes depends on the cut, and must not shift the stream's own.
        seed = int(torch.randint(2**62, ()))
        with seeding.preserved():
            seeding.seed_all(seed)
            shards = [self.collate(part) if part else empty_batch(self.collate, samples[0]) for part in parts]
        return [len(part) for part in parts], shards


def empty_batch(collate: Collate, sample: Any) -> Any:
    """A batch of no samples. Whatever grows from one sample to two is where the samples lie."""
    return _emptied(collate([sample]), collate([sample, sample]))


def _emptied(one: Any, two: Any) -> Any:
    if isinstance(one, torch.Tensor | np.ndarray):
        return one[tuple(slice(None if a == b else 0) for a, b in zip(one.shape, two.shape, strict=False))]
    if isinstance(one, list | tuple):
        return _like(
            one, [_emptied(a, b) for a, b in zip(one, two, strict=True)] if len(one) == len(two) else []
        )
    return _with_fields(one, lambda key, item: _emptied(item, _fields(two)[key]))


def to_device(batch: Any, device: torch.device) -> Any:
    """The batch in the same structure, with its tensors on the device."""
    if device.type == "cpu":
        return batch
    if hasattr(batch, "to"):
        return batch.to(device)
    if isinstance(batch, list | tuple):
        return _like(batch, [to_device(item, device) for item in batch])
    return _with_fields(batch, lambda _, item: to_device(item, device))


def _like(sequence: Any, items: list[Any]) -> Any:
    return type(sequence)(*items) if hasattr(sequence, "_fields") else type(sequence)(items)


def _fields(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    return {name: getattr(value, name) for name in getattr(value, "__dataclass_fields__", ())}


def _with_fields(value: Any, convert: Callable[[Any, Any], Any]) -> Any:
    """A copy of a mapping or a dataclass with each item converted. Anything else stays as it is."""
    result: Any = copy.copy(value) if _fields(value) else value
    for key, item in _fields(value).items():
        if isinstance(value, Mapping):
            result[key] = convert(key, item)
        else:
            object.__setattr__(result, key, convert(key, item))
    return result
