"""`prepare_data_loader`: the reproducible loader by itself, for any PyTorch loop."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch.distributed as dist
from torch.utils.data import DataLoader

from tuner.errors import TrainingError
from tuner.runtime.protocol import NUMERICS
from tuner.training import seeding
from tuner.training.data.batches import Feed, check_loader, open_feed
from tuner.training.data.sampling import Position
from tuner.training.data.sharding import Cutting, OwnPart


def prepare_data_loader(loader: DataLoader[Any], seed: int = 0) -> "ReproducibleLoader":
    """`loader`'s batches in a repeatable order, from a position that can be saved at any world size.

    Under torch.distributed, `batch_size` is the global batch, and each rank gets its part of it.
    """
    return ReproducibleLoader(loader, seed)


class ReproducibleLoader:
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
        """The epoch that the next batch belongs to."""
        return self._at.epoch

    def __len__(self) -> int:
        """The batches in a whole epoch."""
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        """Goes on from the present position, to the end of its epoch."""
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
            self._feed_at = None  # a failure leaves the feed who knows where
            with seeding.preserved():
                batch = feed.take(OwnPart(rank, world_size))
            self._at = batch.after
            self._feed_at = self._seed, self._at
            yield batch.held[rank]
            if batch.ends_epoch:
                return

    def set_epoch(self, epoch: int) -> None:
        """Move to the start of an epoch. A position just loaded within that epoch is kept."""
        if epoch != self._at.epoch or (self._at.samples and not self._just_loaded):
            self._at = Position(epoch=epoch)

    def state_dict(self) -> dict[str, int]:
        """The position after the last batch that was handed out, the same on every rank."""
        return {
            "numerics": NUMERICS,
            "seed": self._seed,
            "epoch": self._at.epoch,
            "samples": self._at.samples,
        }

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        if missing := self.state_dict().keys() - state.keys():
            raise TrainingError(f"this is not the state of a prepared loader: it lacks {sorted(missing)}")
        if state["numerics"] > NUMERICS:
            raise TrainingError("this loader state comes from a newer Elastic Tuner: upgrade to load it")
        self._seed, self._at = state["seed"], Position(epoch=state["epoch"], samples=state["samples"])
        self._just_loaded = True
