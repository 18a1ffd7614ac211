"""Loads one worker's shards of each batch, with the settings of the user's DataLoader."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import count, islice, takewhile, tee
from typing import Any, ClassVar

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

from tuner.errors import TrainingError
from tuner.training.data import loader_class
from tuner.training.data.collate import CutAndCollate, LoadTask, ShardDataset, init_loader_process
from tuner.training.data.sampling import Position, SampleOrder, Watch, numbered, skip_to, with_positions
from tuner.training.data.sharding import Cutting, ShardAssignment
from tuner.training.reproducibility import seeding


@dataclass(frozen=True)
class Batch:
    """One global batch, as one worker sees it."""

    position: Position
    ends_epoch: bool
    sizes: list[int]  # the sample count of every shard, including those of other workers
    local_shards: dict[int, Any]  # this worker's collated shards, by shard number
    merged: int = 1  # how many of the loader's batches were merged into this one

    @property
    def after(self) -> Position:
        """The position of the next batch."""
        return self.position.after(sum(self.sizes), self.ends_epoch)


@dataclass(frozen=True)
class Limits:
    last_step: int | None = None  # batches are not prefetched from this step on
    epoch_batches: int | None = None  # every epoch ends after at most this many batches


class Feed(ABC):
    """Base class for a source of batches that can start at any position.

    The caller passes its shard assignment for each batch, because a resize changes the assignment.
    """

    grows_mid_epoch: ClassVar[bool]
    _watch: Watch = nullcontext

    def __init__(self, loader: DataLoader[Any], cutting: Cutting, limits: Limits) -> None:
        # Copy the loader, so that a feed which is cached under its loader as a weak key does not keep that
        # loader alive.
        self._user = copy.copy(loader)
        self._cutting = cutting
        self._limits = limits
        self.growth = 1  # how many of the loader's batches to merge into one, for `adaptive_batch`
        self._generator = torch.Generator()
        self._own_seed = loader.generator.initial_seed() if loader.generator else None
        self.start(0, Position())

    def start(self, seed: int, position: Position) -> None:
        """Make the batch at `position` the next one that `take` returns."""
        self._seed = seed
        self._at = position
        self._epoch: Iterator[tuple[Position, bool, Any]] | None = None

    def watch(self, watch: Watch) -> None:
        self._watch = watch

    def pass_earlier_epochs(self) -> None:  # noqa: B027
        """Do now what the next `take` would do for the epochs before the position."""

    def open(self) -> None:
        """Do now what the next `take` would do for the batches of its epoch before the position."""
        self._epoch = numbered(
            skip_to(islice(self._begin_epoch(), self._limits.epoch_batches), self._at), self._at
        )

    def take(self, assignment: ShardAssignment) -> Batch:
        """Return the next batch, with the shards that `assignment` gives to this worker."""
        if self._epoch is None:
            self._epoch = with_positions(islice(self._begin_epoch(), self._limits.epoch_batches), self._at)
        batch = self._take(self._epoch, assignment)
        self._at = batch.after
        if batch.ends_epoch:
            self._epoch = None
        return batch

    @abstractmethod
    def _begin_epoch(self) -> Iterator[tuple[int, Any]]:
        """Return (sample count, batch) for each batch of the current epoch, from the epoch's start."""

    @abstractmethod
    def _take(self, epoch: Iterator[tuple[Position, bool, Any]], assignment: ShardAssignment) -> Batch: ...

    def _make_loader(self, dataset: Dataset[Any], **settings: Any) -> DataLoader[Any]:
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

    def _seed_loader_processes(self) -> None:
        """Fix the value of `get_worker_info().seed` in the loader processes that start next."""
        seed = self._seed if self._own_seed is None else self._own_seed
        self._generator.manual_seed(seeding.derive(seed, "processes", self._at.epoch))


def open_feed(loader: DataLoader[Any], cutting: Cutting, limits: Limits | None = None) -> Feed:
    check_loader(loader)
    kind = _StreamFeed if isinstance(loader.dataset, IterableDataset) else _IndexFeed
    return kind(loader, cutting, limits or Limits())


def check_loader(loader: object) -> None:
    if not isinstance(loader, DataLoader) or not hasattr(loader, "dataset"):
        raise TrainingError(f"expected a torch.utils.data.DataLoader, not {type(loader).__name__}")
    loader_class.check(type(loader))
    if getattr(loader.sampler, "num_replicas", 1) > 1:
        raise TrainingError(
            f"the loader's {type(loader.sampler).__name__} gives one rank's part of the data. "
            "Use shuffle=True and the whole batch's size: each batch is split among the workers for you"
        )


class _TaskSampler:
    """A sampler whose tasks can be replaced without restarting persistent loader processes."""

    def __init__(self) -> None:
        self.current: Iterable[LoadTask] = ()

    def __iter__(self) -> Iterator[LoadTask]:
        return iter(self.current)


def _identity(item: Any) -> Any:
    return item


class _IndexFeed(Feed):
    """The feed for a map-style dataset. Each worker loads only its own shards."""

    grows_mid_epoch = True

    def __init__(self, loader: DataLoader[Any], cutting: Cutting, limits: Limits) -> None:
        super().__init__(loader, cutting, limits)
        self._order = SampleOrder(loader, limits.epoch_batches)
        self._tasks = _TaskSampler()
        self._loading: tuple[tuple[ShardAssignment, int], Iterator[dict[int, Any]]] | None = None
        self._shard_loader = self._make_loader(
            ShardDataset(loader, cutting),
            batch_size=None,
            sampler=self._tasks,
            collate_fn=_identity,
            worker_init_fn=init_loader_process,
            persistent_workers=loader.persistent_workers,
        )

    def watch(self, watch: Watch) -> None:
        self._order.watch = watch

    def pass_earlier_epochs(self) -> None:
        self._order.pass_epochs_before(self._seed, self._at.epoch)

    def _begin_epoch(self) -> Iterator[tuple[int, Any]]:
        self._loading = None
        return ((len(indices), indices) for indices in self._order.epoch(self._seed, self._at.epoch))

    def _take(self, epoch: Iterator[tuple[Position, bool, Any]], assignment: ShardAssignment) -> Batch:
        # Use locals: a generator that referred to `self` would form a reference cycle and keep the loader
        # processes alive.
        seed, cutting, last_step = self._seed, self._cutting, self._limits.last_step
        if self._loading is None or self._loading[0] != (assignment, self.growth):
            self._loading = None  # stop the old loader processes before starting new ones
            epoch, ahead = tee(epoch)
            self._epoch = epoch
            plan = _merge_batches(ahead, self._at, self.growth)
            self._tasks.current = (
                LoadTask(
                    seed,
                    position,
                    indices,
                    assignment.shards(position.step, len(cutting.parts(len(indices)))),
                )
                for position, _, indices, _ in takewhile(lambda planned: planned[0].step != last_step, plan)
            )
            self._seed_loader_processes()
            self._loading = (assignment, self.growth), iter(self._shard_loader)
        position, ends_epoch, indices, merged = next(_merge_batches(epoch, self._at, self.growth))
        local_shards = next(self._loading[1])
        if ends_epoch:
            self._loading = None
        sizes = [part.stop - part.start for part in cutting.parts(len(indices))]
        return Batch(position, ends_epoch, sizes, local_shards, merged)


def _merge_batches(
    batches: Iterator[tuple[Position, bool, Any]], position: Position, growth: int
) -> Iterator[tuple[Position, bool, list[Any], int]]:
    while group := list(islice(batches, growth)):
        indices, ends_epoch = [index for _, _, batch in group for index in batch], group[-1][1]
        yield position, ends_epoch, indices, len(group)
        position = position.after(len(indices), ends_epoch)


class _StreamFeed(Feed):
    """The feed for an IterableDataset. Each worker reads the whole stream and keeps its own shards."""

    grows_mid_epoch = False  # the loader processes form the batches, at a size that is fixed for the epoch

    def _begin_epoch(self) -> Iterator[tuple[int, Any]]:
        user = self._user
        self._seed_loader_processes()
        if hasattr(user.dataset, "set_epoch"):
            with self._watch():
                user.dataset.set_epoch(self._at.epoch)
        # Loader processes are never persistent here. A process that outlived an epoch would hold state that a
        # resumed trial could not rebuild.
        loader = self._make_loader(
            user.dataset,
            batch_size=user.batch_size and user.batch_size * self.growth,
            drop_last=user.drop_last,
            collate_fn=CutAndCollate(user.collate_fn, self._cutting, user.batch_size is not None),
            worker_init_fn=user.worker_init_fn,
        )
        return _read_stream(loader, self._seed, self._at.epoch, self._watch)

    def _take(self, epoch: Iterator[tuple[Position, bool, Any]], assignment: ShardAssignment) -> Batch:
        position, ends_epoch, (sizes, shards) = next(epoch)
        merged = -(-sum(sizes) // (self._user.batch_size or 1))
        return Batch(
            position,
            ends_epoch,
            sizes,
            {i: shards[i] for i in assignment.shards(position.step, len(sizes))},
            merged,
        )


def _read_stream(loader: DataLoader[Any], seed: int, epoch: int, watch: Watch) -> Iterator[tuple[int, Any]]:
    seeding.seed_all(seed, "stream", epoch, "start")
    with watch():
        batches = iter(loader)
    for number in count():
        seeding.seed_all(seed, "stream", epoch, number)
        with watch():
            batch = next(batches, None)
        if batch is None:
            return
        yield sum(batch[0]), batch
