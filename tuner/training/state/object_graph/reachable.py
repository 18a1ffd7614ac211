"""All that the user's running code can reach, and what has changed in it since training began."""

from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any

from tuner.runtime import trainers
from tuner.training.state.object_graph import earlier_attributes
from tuner.training.state.object_graph.holders import Holders
from tuner.training.state.object_graph.roots import Roots
from tuner.training.state.object_graph.structure import Structure
from tuner.training.state.object_graph.variables import Variables
from tuner.training.state.object_graph.weights import Weights
from tuner.training.state.tracking import Tracked


class Reachable:
    """Create it before the first batch is taken. A checkpoint holds its changes, and the tracked state."""

    def __init__(
        self, tracked: Tracked, roots: Roots, frames: Sequence[FrameType], *, checks_frozen: bool = False
    ) -> None:
        self._tracked = tracked
        self.holders = Holders(roots, frames)
        layers = self.holders.layers
        self.weights = Weights(tracked, layers.values(), checks_frozen=checks_frozen)
        for index, parameter in enumerate(self.weights.parameters):
            self.holders.name(index, parameter)
        self.variables = Variables(self.holders, trainers.working_directory())
        own = {
            p: layer
            for name, module in tracked.modules.items()
            for p, layer in module.named_modules(prefix=name)
        }
        known = set(map(id, own.values()))
        self.structure = Structure(own)
        self._other_structure = Structure({p: layer for p, layer in layers.items() if id(layer) not in known})

    def state_dict(self) -> dict[str, Any]:
        """Afterwards, `obstacle` says whether it lacks anything."""
        found = {"attributes": self.variables.state_dict(), "pruned": self.structure.pruned()}
        return found | self.weights.state_dict()

    def load_state_dict(self, resume: Mapping[str, Any]) -> None:
        """Call this before the tracked state is restored."""
        self.structure.prune(resume.get("pruned", ()))
        self._tracked.add_groups(resume["details"])
        if "changes" in (saved := resume.get("attributes", {})):
            self.variables.load_state_dict(saved)
        else:
            earlier_attributes.restore(self._tracked, saved)
        self.weights.load_state_dict(resume)

    def obstacle(self) -> str | None:
        """Return why a new process could not go on from the latest `state_dict`, if it could not."""
        pruned = next((path for path, _ in self._other_structure.pruned()), None)
        if path := self.structure.changed_layer() or self._other_structure.changed_layer() or pruned:
            return restructured(path)
        for name in self.variables.unsaveable:
            return f"`{name}` changes during training, and cannot be pickled"
        return next(
            (f"`{name}` is an iterator, which cannot be saved" for name in self.holders.iterators), None
        )


def restructured(path: str) -> str:
    return f"`{path.rpartition('>.')[2]}` gains or loses a layer, a parameter or a hook during training"
