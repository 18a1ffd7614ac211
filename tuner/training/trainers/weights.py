"""The parameters and buffers of every module that a Trainer can reach, and which of them are as set up."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from tuner.training.state import hashes
from tuner.training.state.buffers import Buffers


class Weights:
    def __init__(self, tracked: Sequence[Tensor], layers: Sequence[nn.Module]) -> None:
        in_layers = (p for layer in layers for p in layer._parameters.values() if p is not None)
        self.parameters = list(dict.fromkeys([*tracked, *in_layers]))
        self.untracked = range(len(tracked), len(self.parameters))
        self.buffers = Buffers(layers)
        frozen = [i for i, p in enumerate(self.parameters) if not p.requires_grad or i in self.untracked]
        self._initial = self._checksums(frozen)
        self._for_any_device: dict[int, int] = {}

    def as_set_up(self) -> dict[int, int]:
        """Return the checksum of each frozen parameter that is still as the set-up has made it."""
        now = self._checksums(list(self._initial))
        return {index: checksum for index, checksum in now.items() if checksum == self._initial[index]}

    def checksum_for_any_device(self, index: int) -> int:
        """Only for a parameter that is as set up. It is computed once, since it copies from a GPU."""
        if index not in self._for_any_device:
            self._for_any_device[index] = hashes.checksum(self.parameters[index])
        return self._for_any_device[index]

    def differing_from(self, checksums: Mapping[int, int]) -> int | None:
        """Call this before any parameter has changed. Older checkpoints have checksums of another kind."""
        unequal = (index for index, value in checksums.items() if self._initial.get(index) != value)
        for index in unequal:
            if index not in self._initial or not hashes.has_checksum(
                self.parameters[index], checksums[index]
            ):
                return index
        return None

    def _checksums(self, indices: Sequence[int]) -> dict[int, int]:
        return dict(zip(indices, hashes.on_device([self.parameters[i] for i in indices]), strict=True))
