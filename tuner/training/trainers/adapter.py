"""What the loop needs to know about one library's Trainer."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader


class Adapter(ABC):
    """Its attributes are read when the Trainer asks for its first batch."""

    model: nn.Module
    optimizers: list[Optimizer]
    loader: DataLoader[Any]
    roots: Mapping[str, Any]  # the Trainer's state is what can be reached from these
    last_step: int | None = None
    epoch_batches: int | None = None
    keeps_gradients = False  # whether one step may use the gradients that an earlier one has left
    measures_shards = False

    # Names of attributes.
    left_out: Collection[str] = ()
    only_for_the_leader: Collection[str] = ()  # no shard reads them
    always_saved: Collection[str] = ()  # a new process may set them up differently

    @abstractmethod
    def global_step(self) -> int:
        """Return the Trainer's count of optimizer steps."""

    @abstractmethod
    def run_shard(self, shard: Any, batch: int, number: int, sizes: list[int], context: Any) -> Any:
        """Run the forward and backward pass of one shard, so that `.grad` has its share of the gradient.

        `batch` counts the batches of the whole loop. What this returns is passed to the leader.
        """

    def fingerprint(self) -> dict[str, int]:
        """Return hashes of the training data, if it is of a kind that only this library knows."""
        return {}

    def measure(self, shard: Any) -> Any:
        """Return what the leader must know of a shard before any is computed."""
        raise NotImplementedError

    @abstractmethod
    def is_opaque(self, obj: object) -> bool:
        """Return whether each process has its own of this object, such as a logger."""

    @abstractmethod
    def has_private_state(self, obj: object) -> bool:
        """Return whether this library object's private attributes are state, and not caches."""

    def is_replayed(self, obj: object) -> bool:
        """Return whether the adapter itself repeats on the leader what shards do to this object."""
        return False
