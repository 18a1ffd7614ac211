"""What checkpoints need to know about one library's Trainer."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from torch import nn
from torch.optim import Optimizer


class Adapter(ABC):
    """Its attributes are read when the Trainer is about to take its first batch."""

    model: nn.Module
    optimizers: list[Optimizer]
    loaders: list[Any]  # of the training data. Each is a DataLoader or another iterable.
    roots: Mapping[str, Any]  # the Trainer's state is what can be reached from these
    last_step: int | None = None
    keeps_gradients = False  # whether one step may use the gradients that an earlier one has left
    prefetches = False  # whether a batch is loaded a step before its use

    # Names of attributes.
    left_out: Collection[str] = ()
    saved_whole: Collection[str] = ()  # the objects in them come and go
    always_saved: Collection[str] = ()  # a new process may set them up differently

    @abstractmethod
    def global_step(self) -> int:
        """Return the Trainer's count of optimizer steps."""

    @abstractmethod
    def batches(self) -> Iterator[Any]:
        """Make an epoch's iterator, as the Trainer does."""

    @abstractmethod
    def taking_over(self) -> AbstractContextManager[None]:
        """Wrap the restoring of another trial's state, which comes without that trial's files.

        Afterwards the Trainer refers to none of them, and has not been told to stop.
        """

    def set_epoch(self, epoch: int) -> None:  # noqa: B027
        """Tell the opaque parts of the training data in which epoch the trial resumes."""

    def other_data(self) -> list[Any]:
        """Return the loaders and transforms that only opaque objects hold."""
        return []

    def fingerprint(self) -> dict[str, int]:
        """Return hashes of the training data, if it is of a kind that only this library knows."""
        return {}

    @abstractmethod
    def is_opaque(self, obj: object) -> bool:
        """Return whether each process has its own of this object, such as a logger."""

    @abstractmethod
    def has_private_state(self, obj: object) -> bool:
        """Return whether this library object's private attributes are state, and not caches."""
