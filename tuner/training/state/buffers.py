"""Copies and restores module buffers, such as BatchNorm's statistics, which a forward pass updates."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor, nn

from tuner.training.state.hashes import raw_bytes

Values = dict[tuple[int, str], Tensor]

# A buffer this large is probably a constant mask or table, so it is sent only if it has changed.
_LARGE_BUFFER_ELEMENTS = 16_384


class Buffers:
    def __init__(self, modules: Iterable[nn.Module]) -> None:
        # Keep the dicts and not their tensors, because a module may rebind a buffer.
        self._tables = [module._buffers for module in modules if module._buffers]

    def current(self) -> Values:
        return {
            (index, name): tensor.detach()
            for index, table in enumerate(self._tables)
            for name, tensor in table.items()
            if tensor is not None
        }

    def copy(self) -> Values:
        return {key: tensor.clone() for key, tensor in self.current().items()}

    def changes(self, since: Values) -> Values:
        """Return copies of all small buffers, and of the large buffers that differ from `since`."""
        return {
            key: tensor.clone()
            for key, tensor in self.current().items()
            if tensor.numel() < _LARGE_BUFFER_ELEMENTS
            or key not in since
            or not np.array_equal(raw_bytes(tensor), raw_bytes(since[key]))
        }

    def assign(self, values: Values) -> None:
        for (index, name), value in values.items():
            tensor = self._tables[index].get(name)
            if tensor is not None and tensor.shape == value.shape and tensor.dtype == value.dtype:
                # Write through .data, so that an autograd graph from an earlier shard loop stays valid.
                tensor.data.copy_(value)
            else:
                self._tables[index][name] = value.to(tensor.device if tensor is not None else None, copy=True)

    def reset(self, start: Values) -> None:
        """Restore the values in `start`, and set every buffer that is not in `start` to None."""
        self.assign(start)
        for index, table in enumerate(self._tables):
            for name in table:
                if (index, name) not in start:
                    table[name] = None
