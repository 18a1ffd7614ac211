"""A worker's shards of each batch, loaded with the settings of the user's DataLoader."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice, takewhile, tee
from typing import Any, ClassVar

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

from tuner.errors import TrainingError
from tuner.training import seeding
from tuner.training.data.collate import CutAndCollate, ShardDataset, Task, init_loader_process
from tuner.training.data.sampling import Position, SampleOrder, placed
from tuner.training.data.sharding import Cutting, Share


@dataclass(frozen=True)
class Batch:
    at: Position
    ends_epoch: bool
    sizes: list[int]  # samples in every shard, whoever holds it
    held: dict[int, Any]  # this worker's shards, collated, by their number
    merged: int = 1  # of the loader's own batches

    @property
    def after(self) -> Position:
        return self.at.after(sum(self.sizes), self.ends_epoch)


@dataclass(frozen=True)
class Limits:
    last_step: int | None = None  # nothing is loaded ahead from this step on
    epoch_batches: int | None = None  # cuts every epoch short


class Feed(ABC):
    """Gives one batch after another, from any position, to a worker whose share may change."""

    grows_mid_epoch: ClassVar[bool]

    def __init__(self, loader: DataLoader[Any], cutting: Cutting, limits: Limits) -> None:
        # A copy, so that a feed cached under its loader does not keep that loader alive.
        self._user = copy.copy(loader)
        self._cutting = cutting
        self._limits = limits
        self.growth = 1  # so many of the loader's batches make one
        self._generator = torch.Generator()
        self._own_seed = loader.generator.initial_seed() if loader.generator else None
        self.start(0, Position())

    def start(self, seed: int, at: Position) -> None:
        self._seed = seed
        self._at = at
        self._epoch: Iterator[tuple[Position, bool, Any]] | None = None

    def take(self, share: Share) -> Batch:
        if self._epoch is None:
            self._epoch = placed(islice(self._begin_epoch(), self._limits.epoch_batches), self._at)
        batch = self._take(self._epoch, share)
        self._at = batch.after
        if batch.ends_epoch:
            self._epoch = None
        return batch

    @abstractmethod
    def _begin_epoch(self) -> Iterator[tuple[int, Any]]:
        """The present epoch's batches from its start, each with its size."""

    @abstractmethod
    def _take(self, epoch: Iterator[tuple[Position, bool, Any]], share: Share) -> Batch: ...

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

    def _seed_processes(self) -> None:
        """Settle what `get_worker_info().seed` will be in the loader processes that start next."""
        seed = self._seed if self._own_seed is None else self._own_seed
        self._generator.manual_seed(seeding.derive(seed, "processes", self._at.epoch))


def open_feed(loader: DataLoader[Any], cutting: Cutting, limits: Limits | None = None) -> Feed:
    check_loader(loader)
    kind = _StreamFeed if isinstance(loader.dataset, IterableDataset) else _IndexFeed
    return kind(loader, cutting, limits or Limits())


def check_loader(loader: object) -> None:
    if not isinstance(loader, DataLoader) or not hasattr(loader, "dataset"):
        raise TrainingError(f"expected a torch.utils.data.DataLoader, not {type(loader).__name__}")
    if getattr(loader.sampler, "num_replicas", 1) > 1:
        raise TrainingError(
            f"the loader's {type(loader.sampler).__name__} gives one rank's part of the data. "
            "Use shuffle=True and the whole batch's size: each batch is split among the workers for you"
        )


class _Tasks:
    """A sampler whose contents can be replaced, so that persistent loader processes can stay."""

    def __init__(self) -> None:
        self.current: Iterable[Task] = ()

    def __iter__(self) -> Iterator[Task]:
        return iter(self.current)


def _unchanged(item: Any) -> Any:
    return item


class _IndexFeed(Feed):
    """For a map-style dataset: a worker loads its own shards and nothing else."""

    grows_mid_epoch = True

    def __init__(self, loader: DataLoader[Any], cutting: Cutting, limits: Limits) -> None:
        super().__init__(loader, cutting, limits)
        self._order = SampleOrder(loader, limits.epoch_batches)
        self._tasks = _Tasks()
        self._loading: tuple[tuple[Share, int], Iterator[dict[int, Any]]] | None = None
        self._shard_loader = self._loader(
            ShardDataset(loader, cutting),
            batch_size=None,
            sampler=self._tasks,
            collate_fn=_unchanged,
            worker_init_fn=init_loader_process,
            persistent_workers=loader.persistent_workers,
        )

    def _begin_epoch(self) -> Iterator[tuple[int, Any]]:
        self._loading = None
        return ((len(indices), indices) for indices in self._order.epoch(self._seed, self._at.epoch))

    def _take(self, epoch: Iterator[tuple[Position, bool, Any]], share: Share) -> Batch:
        # Locals, because a generator that held `self` would keep the loader processes alive in a cycle.
        seed, cutting, last_step = self._seed, self._cutting, self._limits.last_step
        if self._loading is None or self._loading[0] != (share, self.growth):
            self._loading = None  # the old processes end before the new ones start
            epoch, ahead = tee(epoch)
            self._epoch = epoch
            plan = _merged(ahead, self._at, self.growth)
            self._tasks.current = (
                Task(seed, at, indices, share.shards(at.step, len(cutting.parts(len(indices)))))
                for at, _, indices, _ in takewhile(lambda planned: planned[0].step != last_step, plan)
            )
            self._seed_processes()
            self._loading = (share, self.growth), iter(self._shard_loader)
        at, ends_epoch, indices, merged = next(_merged(epoch, self._at, self.growth))
        held = next(self._loading[1])
        if ends_epoch:
            self._loading = None
        sizes = [part.stop - part.start for part in cutting.parts(len(indices))]
        return Batch(at, ends_epoch, sizes, held, merged)


def _merged(
    batches: Iterator[tuple[Position, bool, Any]], at: Position, growth: int
) -> Iterator[tuple[Position, bool, list[Any], int]]:
    while run := list(islice(batches, growth)):
        indices, ends_epoch = [index for _, _, batch in run for index in batch], run[-1][1]
        yield at, ends_epoch, indices, len(run)
        at = at.after(len(indices), ends_epoch)


class _StreamFeed(Feed):
    """For an IterableDataset: every worker reads all of it, and keeps its own shards."""

    grows_mid_epoch = False  # its loader processes batch for themselves

    def _begin_epoch(self) -> Iterator[tuple[int, Any]]:
        user = self._user
        self._seed_processes()
        if hasattr(user.dataset, "set_epoch"):
            user.dataset.set_epoch(self._at.epoch)
        # Never persistent: a process that outlived an epoch would hold state that no resume can rebuild.
        loader = self._loader(
            user.dataset,
            batch_size=user.batch_size and user.batch_size * self.growth,
            drop_last=user.drop_last,
            collate_fn=CutAndCollate(user.collate_fn, self._cutting, user.batch_size is not None),
            worker_init_fn=user.worker_init_fn,
        )
        return _read(loader, self._seed, self._at.epoch)

    def _take(self, epoch: Iterator[tuple[Position, bool, Any]], share: Share) -> Batch:
        at, ends_epoch, (sizes, shards) = next(epoch)
        merged = -(-sum(sizes) // (self._user.batch_size or 1))
        return Batch(at, ends_epoch, sizes, {i: shards[i] for i in share.shards(at.step, len(sizes))}, merged)


def _read(loader: DataLoader[Any], seed: int, epoch: int) -> Iterator[tuple[int, Any]]:
    seeding.seed_all(seed, "stream", epoch, "start")
    batches = iter(loader)
    for number in count():
        seeding.seed_all(seed, "stream", epoch, number)
        if (batch := next(batches, None)) is None:
            return
        yield sum(batch[0]), batch
