"""The parameters and buffers of every module in reach, and which of them are as set up."""

from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from typing import Any

from torch import Tensor, nn

from tuner.training.state import hashes
from tuner.training.state.buffers import Buffers, Key
from tuner.training.state.tracking import Tracked


class Weights:
    """With `checks_frozen`, it also follows the tracked parameters that are frozen."""

    def __init__(self, tracked: Tracked, layers: Collection[nn.Module], *, checks_frozen: bool) -> None:
        own = tracked.parameters()
        in_layers = (p for layer in layers for p in layer._parameters.values() if p is not None)
        self.parameters = list(dict.fromkeys([*own, *in_layers]))
        self._untracked = range(len(own), len(self.parameters))
        frozen = [i for i, p in enumerate(own) if checks_frozen and not p.requires_grad]
        self._initial = self._checksums([*frozen, *self._untracked])
        self._for_any_device: dict[int, int] = {}
        self._buffers, self._tracked_buffers = Buffers(layers), tracked.buffers
        self._initial_buffers = self._buffer_checksums()

    def state_dict(self) -> dict[str, Any]:
        """Return what has changed in the modules that are not tracked."""
        buffers, now, as_set_up = self._buffers.current(), self._buffer_checksums(), self.as_set_up()
        return {
            "frozen": as_set_up,
            "trainable": [parameter.requires_grad for parameter in self.parameters],
            "untracked": {i: self.parameters[i].data for i in self._untracked if i not in as_set_up},
            "buffers": {key: buffers[key] for key in now if now[key] != self._initial_buffers.get(key)},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for index, saved in state.get("untracked", {}).items():
            self.parameters[index].data.copy_(saved)
        for parameter, trainable in zip(self.parameters, state.get("trainable", ()), strict=False):
            if parameter.requires_grad != trainable:
                parameter.requires_grad = trainable
        self._buffers.assign(state.get("buffers", {}))

    def as_set_up(self) -> dict[int, int]:
        """Return the checksum of each frozen parameter that is still as the set-up has made it."""
        now = self._checksums(list(self._initial))
        return {index: checksum for index, checksum in now.items() if checksum == self._initial[index]}

    def checksum_for_any_device(self, index: int) -> int:
        """Only for a parameter that is as set up. It is computed once, since it copies from a GPU."""
        if index not in self._for_any_device:
            self._for_any_device[index] = hashes.checksum(self.parameters[index])
        return self._for_any_device[index]

    def differing_from(self, stored: Mapping[int, int]) -> int | None:
        """Call this before any parameter has changed. Older checkpoints have checksums of another kind."""
        unequal = (index for index, value in stored.items() if self._initial.get(index) != value)
        for index in unequal:
            if index not in self._initial or not hashes.has_checksum(self.parameters[index], stored[index]):
                return index
        return None

    def _checksums(self, indices: Sequence[int]) -> dict[int, int]:
        return dict(zip(indices, checksums([self.parameters[i] for i in indices]), strict=True))

    def _buffer_checksums(self) -> dict[Key, int]:
        others = self._buffers.apart_from(self._tracked_buffers)
        return dict(zip(others, checksums(list(others.values())), strict=True))


def checksums(tensors: Sequence[Tensor]) -> list[int]:
    """That of a tensor which has no values yet is 0."""
    has_values = [not (tensor.is_meta or nn.parameter.is_lazy(tensor)) for tensor in tensors]
    found = iter(hashes.on_device(list(compress(tensors, has_values))))
    return [next(found) if has else 0 for has in has_values]
