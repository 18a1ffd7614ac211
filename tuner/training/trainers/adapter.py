"""What checkpoints need to know about one library's Trainer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from torch import nn

from tuner.training.state.object_graph.roots import Roots

MODEL = "model"


class Adapter(Roots, ABC):
    """Its attributes are read when the Trainer is about to take its first batch."""

    model: nn.Module
    remakes_opaque = True
    last_step: int | None = None
    keeps_gradients = False  # whether one step may use the gradients that an earlier one has left
    prefetches = False  # whether a batch is loaded a step before its use

    def modules(self) -> Mapping[str, nn.Module]:
        return {MODEL: self.model}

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

    def set_epoch(self, epoch: int) -> None:
        """Tell the opaque parts of the training data in which epoch the trial resumes."""

    def fingerprint(self) -> dict[str, int]:
        """Return hashes of the training data, if it is of a kind that only this library knows."""
        return {}
