"""Modules' buffers, such as BatchNorm's statistics, which a forward pass changes as it goes."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor, nn

from tuner.training.state.hashes import raw_bytes

Values = dict[tuple[int, str], Tensor]

# Above this many elements, a buffer is probably a constant mask or table: look before sending it.
_LARGE = 16_384


class Buffers:
    def __init__(self, modules: Iterable[nn.Module]) -> None:
        # The dicts themselves, because a module may rebind a buffer as well as write into it.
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
        """Copies of the buffers that may differ from `since`."""
        return {
            key: tensor.clone()
            for key, tensor in self.current().items()
            if tensor.numel() < _LARGE
            or key not in since
            or not np.array_equal(raw_bytes(tensor), raw_bytes(since[key]))
        }

    def assign(self, values: Values) -> None:
        for (index, name), value in values.items():
            tensor = self._tables[index].get(name)
            if tensor is not None and tensor.shape == value.shape and tensor.dtype == value.dtype:
                # Through .data, so that a graph kept from an earlier shard loop stays valid.
                tensor.data.copy_(value)
            else:
                self._tables[index][name] = value.to(tensor.device if tensor is not None else None, copy=True)

    def reset(self, start: Values) -> None:
        self.assign(start)
        for index, table in enumerate(self._tables):
            for name in table:
                if (index, name) not in start:
                    table[name] = None
