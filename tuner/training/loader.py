"""`prepare_data_loader`: a reproducible, resumable data loader for any PyTorch loop."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch.distributed as dist
from torch.utils.data import DataLoader

from tuner.errors import TrainingError
from tuner.runtime.launch import NUMERICS
from tuner.training.data.batches import Feed, check_loader, open_feed
from tuner.training.data.sampling import Position
from tuner.training.data.sharding import Cutting, RankAssignment
from tuner.training.reproducibility import seeding


def prepare_data_loader(loader: DataLoader[Any], seed: int = 0) -> "ReproducibleLoader":
    """Wrap a DataLoader so that its batches are reproducible and its position can be saved.

    The sample order and the random augmentation depend only on `seed` and the position. If the loader or
    its sampler has a `generator`, that generator's seed decides the order. No service is needed.

    Under `torch.distributed`, the loader's `batch_size` is the global batch size, and each rank gets its
    part of every batch. Do not add a `DistributedSampler`. A saved position loads at any world size.

    Args:
        loader: The DataLoader to wrap. Its sampler, `collate_fn`, `worker_init_fn` and other settings
            are kept.
        seed: The seed for shuffling and augmentation. It must be the same on all ranks.

    Returns:
        An iterable over the batches, with `epoch`, `set_epoch`, `state_dict` and `load_state_dict`.

    Raises:
        TrainingError: `loader` is not a DataLoader, or its sampler already splits the data among ranks.

    Example:
        >>> import tuner
        >>> from torch.utils.data import DataLoader
        >>> loader = tuner.prepare_data_loader(DataLoader(range(6), batch_size=4), seed=1)
        >>> [batch.tolist() for batch in loader]
        [[0, 1, 2, 3], [4, 5]]
    """
    return ReproducibleLoader(loader, seed)


class ReproducibleLoader:
    """A resumable iterable over a DataLoader's batches. Create it with `tuner.prepare_data_loader`.

    Unlike a DataLoader, it keeps its position: after a `break`, the next `for` loop continues the epoch.

    Attributes:
        loader: The wrapped DataLoader.
        dataset: The wrapped DataLoader's dataset.

    Example:
        >>> import tuner
        >>> from torch.utils.data import DataLoader
        >>> loader = tuner.prepare_data_loader(DataLoader(range(6), batch_size=2))
        >>> next(iter(loader))
        tensor([0, 1])
        >>> resumed = tuner.prepare_data_loader(DataLoader(range(6), batch_size=2))
        >>> resumed.load_state_dict(loader.state_dict())
        >>> list(resumed), resumed.epoch
        ([tensor([2, 3]), tensor([4, 5])], 1)
    """

    def __init__(self, loader: DataLoader[Any], seed: int) -> None:
        check_loader(loader)
        self.loader = loader
        self.dataset = loader.dataset
        self._seed = seed
        self._at = Position()
        self._just_loaded = False
        self._feed: Feed | None = None
        self._world_size = 0
        self._feed_at: tuple[int, Position] | None = None

    @property
    def epoch(self) -> int:
        """The epoch of the next batch, counted from 0. Resume with `range(loader.epoch, epochs)`."""
        return self._at.epoch

    def __len__(self) -> int:
        """Return the number of batches in a whole epoch, whatever the current position.

        Raises:
            TypeError: The wrapped DataLoader has no length, as with most IterableDatasets.
        """
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        """Continue from the current position to the end of its epoch.

        Yields:
            Each collated batch, or under `torch.distributed` this rank's part of it. That part has length 0
            if the batch is too short to give this rank any samples.

        Raises:
            TrainingError: The loader has no batches, no batch starts at the loaded position, or the loader
                has `batch_size=None` and the world size is over 1.
        """
        rank, world_size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        if self._feed is None or world_size != self._world_size:
            if world_size > 1 and self.loader.batch_sampler is None:
                raise TrainingError(
                    "with batch_size=None, a batch cannot be split among ranks: set batch_size"
                )
            self._feed = open_feed(self.loader, Cutting(world_size, by_rank=True))
            self._world_size, self._feed_at = world_size, None
        feed, self._just_loaded = self._feed, False
        while True:
            if self._feed_at != (self._seed, self._at):
                feed.start(self._seed, self._at)
            self._feed_at = None  # if `take` raises, the feed's position is unknown
            with seeding.preserved():
                batch = feed.take(RankAssignment(rank, world_size))
            self._at = batch.after
            self._feed_at = self._seed, self._at
            yield batch.local_shards[rank]
            if batch.ends_epoch:
                return

    def set_epoch(self, epoch: int) -> None:
        """Move to the start of an epoch.

        You do not need to call this between epochs. If `load_state_dict` has just restored a position within
        this epoch, that position is kept, so calling it at the top of a resumed epoch loop is safe.

        Args:
            epoch: The epoch, counted from 0.

        Example:
            >>> import tuner
            >>> from torch.utils.data import DataLoader
            >>> loader = tuner.prepare_data_loader(DataLoader(range(6), batch_size=2))
            >>> loader.set_epoch(3)
            >>> loader.epoch
            3
        """
        if epoch != self._at.epoch or (self._at.samples and not self._just_loaded):
            self._at = Position(epoch=epoch)

    def state_dict(self) -> dict[str, int]:
        """Return the position after the last batch that was yielded.

        Returns:
            The integers `seed`, `epoch`, `samples` (consumed in that epoch) and `numerics` (a format
            version). They are the same on every rank.

        Example:
            >>> import tuner
            >>> from torch.utils.data import DataLoader
            >>> loader = tuner.prepare_data_loader(DataLoader(range(6), batch_size=2))
            >>> batch = next(iter(loader))
            >>> loader.state_dict()["samples"]
            2
        """
        return {
            "numerics": NUMERICS,
            "seed": self._seed,
            "epoch": self._at.epoch,
            "samples": self._at.samples,
        }

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Restore a saved seed and position. The class docstring has an example.

        Args:
            state: A result of `state_dict()`, from a loader with the same data and batch size. The world
                size may differ.

        Raises:
            TrainingError: `state` lacks a key, or comes from a newer version of Elastic Tuner.
        """
        if missing := self.state_dict().keys() - state.keys():
            raise TrainingError(f"this is not the state of a prepared loader: it lacks {sorted(missing)}")
        if state["numerics"] > NUMERICS:
            raise TrainingError("this loader state comes from a newer Elastic Tuner: upgrade to load it")
        self._seed, self._at = state["seed"], Position(epoch=state["epoch"], samples=state["samples"])
        self._just_loaded = True
