"""Where the search for a trial's state begins, and what it leaves out."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from torch import nn
from torch.optim import Optimizer

from tuner.training.state import objects


class Roots:
    """A Trainer's adapter and a `trial.steps` loop each set these."""

    loaders: Sequence[Any]  # of the training data. Each is a DataLoader or another iterable.
    loader_path = "loader"
    roots: Mapping[str, Any] = {}  # the state is what can be reached from these, and from the user's frames
    optimizers: Sequence[Optimizer] = ()  # whose `state` a checkpoint has anyway
    saved_apart: Mapping[str, Any] = {}  # objects that a checkpoint has anyway, and restores in place

    remakes_opaque = False  # whether a new process gets its own of an opaque object that is made later

    # Names of attributes.
    left_out: Collection[str] = ()
    saved_whole: Collection[str] = ()  # the objects in them come and go
    always_saved: Collection[str] = ()  # a new process may set them up differently

    def modules(self) -> Mapping[str, nn.Module]:
        """Return the modules that are being trained, by name."""
        return {}

    def other_data(self) -> list[Any]:
        """Return the loaders and transforms that only opaque objects hold."""
        return []

    def caches(self, dataset: object) -> Collection[str]:
        """Return the attributes of a dataset that a new process fills again."""
        return [name for name in objects.fields(dataset) if "cache" in name.lower()]

    def is_opaque(self, obj: object) -> bool:
        """Return whether each process has its own of this object, such as a logger."""
        return False

    def has_private_state(self, obj: object) -> bool:
        """Return whether this library object's private attributes are state, and not caches."""
        return False
