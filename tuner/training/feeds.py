"""A worker's shards of each batch, loaded with the settings of the user's DataLoader."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count, takewhile, tee
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from tuner.errors import TrainingError
from tuner.training import seeding
from tuner.training.order import Position, SampleOrder, placed
from tuner.training.sharding import Share, cut


@dataclass(frozen=True)
class Batch:
    at: Position
    ends_epoch: bool
    sizes: list[int]  # samples in every shard, whoever holds it
    held: dict[int, Any]  # this worker's shards, collated, by their number

    @property
    def after(self) -> Position:
        return self.at.after(sum(self.sizes), self.ends_epoch)


class Feed(ABC):
    """Gives one batch after another, from any position, to a worker whose share may change."""

    def __init__(self, loader: DataLoader[Any], shards: int) -> None:
        # A copy, so that a feed cached under its loader does not keep that loader alive.
        self._user = copy.copy(loader)
        self._shards = shards
        self._generator = torch.Generator()

    @abstractmethod
    def start(self, seed: int, at: Position, stop_at_step: int | None = None) -> None: ...

    @abstractmethod
    def take(self, share: Share) -> Batch: ...

    def _loader(self, dataset: Dataset[Any], **settings: Any) -> DataLoader[Any]:
        user = self._user
        return DataLoader(
            dataset,
            num_workers=user.num_workers,
            pin_memory=user.pin_memory,
            timeout=user.timeout,
            multiprocessing_context=user.multiprocessing_context,
            prefetch_factor=user.prefetch_factor,
            generator=self._generator,
            **settings,
        )

    def _seed_processes(self, seed: int, epoch: int) -> None:
        """Settle what `get_worker_info().seed` will be in the loader processes that start next."""
        own = self._user.generator
        self._generator.manual_seed(seeding.derive(own.initial_seed() if own else seed, "processes", epoch))


def open_feed(loader: DataLoader[Any], shards: int) -> Feed:
    if not isinstance(loader, DataLoader):
        raise TrainingError(f"expected a torch.utils.data.DataLoader, not {type(loader).__name__}")
    return (_StreamFeed if isinstance(loader.dataset, IterableDataset) else _IndexFeed)(loader, shards)


def to_device(batch: Any, device: torch.device) -> Any:
    """The batch in the same structure, with its tensors on the device."""
    if device.type == "cpu":
        return batch
    if hasattr(batch, "to"):
        return batch.to(device)
    if isinstance(batch, tuple | list):
        items = [to_device(item, device) for item in batch]
        return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)
    moved = copy.copy(batch)
    if isinstance(batch, Mapping):
        for key, item in batch.items():
            moved[key] = to_device(item, device)
    elif hasattr(batch, "__dataclass_fields__"):
        for name in batch.__dataclass_fields__:
            object.__setattr__(moved, name, to_device(getattr(batch, name), device))
    return moved


@dataclass(frozen=True)
class _Task:
    seed: int
    step: int
    indices: dict[int, list[Any]]


class _Tasks:
    """A sampler whose contents can be replaced, so that persistent loader processes can stay."""

    def __init__(self) -> None:
        self.current: Iterable[_Task] = ()

    def __iter__(self) -> Iterator[_Task]:
        return iter(self.current)


class _ShardDataset(Dataset[dict[int, Any]]):
    """Loads shards of the user's dataset, each from its own seed, in whichever process is asked."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self.dataset = loader.dataset
        self.user_init = loader.worker_init_fn
        self._collate = loader.collate_fn
        self._batched = loader.batch_sampler is not None

    def __getitem__(self, task: _Task) -> dict[int, Any]:
        shards = {}
        for shard, indices in task.indices.items():
            seeding.seed_all(task.seed, "load", task.step, shard)
            shards[shard] = self._collate(self._fetch(indices))
        return shards

    def _fetch(self, indices: list[Any]) -> Any:
        if not self._batched:
            return self.dataset[indices[0]]
        if fetch_many := getattr(self.dataset, "__getitems__", None):
            return fetch_many(indices)
        return [self.dataset[index] for index in indices]


def _init_loader_process(worker_id: int) -> None:
    info = get_worker_info()
    assert info is not None
    wrapper = info.dataset
    assert isinstance(wrapper, _ShardDataset)
    # Users' code reaches its own dataset through get_worker_info(), to open files in it for example.
    object.__setattr__(info, "dataset", wrapper.dataset)
    if wrapper.user_init is not None:
        wrapper.user_init(worker_id)


def _unchanged(item: Any) -> Any:
    return item


class _IndexFeed(Feed):
    """For a map-style dataset: a worker loads its own shards and nothing else."""

    def __init__(self, loader: DataLoader[Any], shards: int) -> None:
        super().__init__(loader, shards)
        self._tasks = _Tasks()
        self._shard_loader = self._loader(
            _ShardDataset(loader),
            batch_size=None,
            sampler=self._tasks,
            collate_fn=_unchanged,
            worker_init_fn=_init_loader_process,
            persistent_workers=loader.persistent_workers,
        )

    def start(self, seed: int, at: Position, stop_at_step: int | None = None) -> None:
        self._seed = seed
        self._at = at
        self._stop_at_step = stop_at_step
        self._order = SampleOrder(self._user, seed)
        self._plan: Iterator[tuple[Position, bool, list[Any]]] | None = None
        self._loading: tuple[Share, Iterator[dict[int, Any]]] | None = None

    def take(self, share: Share) -> Batch:
        if self._plan is None:
            self._plan = placed(((len(b), b) for b in self._order.epoch(self._at.epoch)), self._at)
        if self._loading is None or self._loading[0] != share:
            self._loading = None  # the old processes end before the new ones start
            self._plan, ahead = tee(self._plan)
            self._tasks.current = _tasks(ahead, self._seed, self._shards, share, self._stop_at_step)
            self._seed_processes(self._seed, self._at.epoch)
            self._loading = share, iter(self._shard_loader)
        at, ends_epoch, indices = next(self._plan)
        sizes = [part.stop - part.start for part in cut(len(indices), self._shards)]
        batch = Batch(at, ends_epoch, sizes, next(self._loading[1]))
        self._at = batch.after
        if ends_epoch:
            self._plan = self._loading = None
        return batch


def _tasks(
    plan: Iterable[tuple[Position, bool, list[Any]]], seed: int, shards: int, share: Share, stop: int | None
) -> Iterator[_Task]:
    for at, _, indices in takewhile(lambda planned: planned[0].step != stop, plan):
        parts = cut(len(indices), shards)
        yield _Task(
            seed, at.step, {shard: indices[parts[shard]] for shard in share.shards(at.step, len(parts))}
        )


@dataclass(frozen=True)
class _CutAndCollate:
    collate: Callable[[Any], Any]
    shards: int
    batched: bool

    def __call__(self, samples: Any) -> tuple[list[int], list[Any]]:
        if not self.batched:
            return [1], [self.collate(samples)]
        parts = [samples[part] for part in cut(len(samples), self.shards)]
        return [len(part) for part in parts], [self.collate(part) for part in parts]


class _StreamFeed(Feed):
    """For an IterableDataset: every worker reads all of it, and keeps its own shards."""

    def start(self, seed: int, at: Position, stop_at_step: int | None = None) -> None:
        self._seed = seed
        self._at = at
        self._stream: Iterator[tuple[Position, bool, tuple[list[int], list[Any]]]] | None = None

    def take(self, share: Share) -> Batch:
        if self._stream is None:
            user = self._user
            self._seed_processes(self._seed, self._at.epoch)
            if hasattr(user.dataset, "set_epoch"):
                user.dataset.set_epoch(self._at.epoch)
            # Never persistent: a process that outlived an epoch would hold state that no resume can rebuild.
            loader = self._loader(
                user.dataset,
                batch_size=user.batch_size,
                drop_last=user.drop_last,
                collate_fn=_CutAndCollate(user.collate_fn, self._shards, user.batch_size is not None),
                worker_init_fn=user.worker_init_fn,
            )
            self._stream = placed(_read(loader, self._seed, self._at.epoch), self._at)
        at, ends_epoch, (sizes, shards) = next(self._stream)
        batch = Batch(at, ends_epoch, sizes, {i: shards[i] for i in share.shards(at.step, len(sizes))})
        self._at = batch.after
        if ends_epoch:
            self._stream = None
        return batch


def _read(loader: DataLoader[Any], seed: int, epoch: int) -> Iterator[tuple[int, Any]]:
    seeding.seed_all(seed, "stream", epoch, "start")
    batches = iter(loader)
    for number in count():
        seeding.seed_all(seed, "stream", epoch, number)
        if (batch := next(batches, None)) is None:
            return
        yield sum(batch[0]), batch
