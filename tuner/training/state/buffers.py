"""Copies and restores module buffers, such as BatchNorm's statistics, which a forward pass updates."""

from collections.abc import Iterable, Set
from typing import Any

import torch
from torch import Tensor, nn

from tuner.training import tensor_lists
from tuner.training.state.hashes import same_bits

Key = tuple[int, str]
Values = dict[Key, Tensor]

# A buffer this large is probably a constant mask or table, so it is sent only if it has changed.
_LARGE_BUFFER_ELEMENTS = 16_384


class Buffers:
    def __init__(self, modules: Iterable[nn.Module]) -> None:
        # Keep the dicts and not their tensors, because a module may rebind a buffer.
        self._tables = [module._buffers for module in modules if module._buffers]
        self._aliases: dict[Key, tuple[Any, Tensor]] = {}  # each with the memory that it refers to
        self._copies: dict[str, Values] = {}

    def current(self) -> Values:
        """Return each buffer's `.data`. Writing to it leaves an earlier shard loop's graph valid."""
        aliases = {}
        for index, table in enumerate(self._tables):
            for name, tensor in table.items():
                if tensor is not None:
                    memory, known = memory_of(tensor), self._aliases.get((index, name))
                    aliases[index, name] = known if known and known[0] == memory else (memory, tensor.data)
        self._aliases = aliases
        return {key: alias for key, (_, alias) in aliases.items()}

    def apart_from(self, other: "Buffers") -> Values:
        """Return the buffers of the modules that `other` does not have."""
        theirs = set(map(id, other._tables))
        return {key: value for key, value in self.current().items() if id(self._tables[key[0]]) not in theirs}

    def copy(self, purpose: str) -> Values:
        """Return copies of the buffers. The next call with the same `purpose` overwrites them."""
        current, old = self.current(), self._copies.get(purpose, {})
        reused = {key: old[key] for key, tensor in current.items() if _fits(tensor, old.get(key))}
        tensor_lists.copy(list(reused.values()), [current[key] for key in reused])
        copies = {key: reused[key] if key in reused else tensor.clone() for key, tensor in current.items()}
        self._copies[purpose] = copies
        return copies

    def assign(self, values: Values) -> None:
        current = self.current()
        fitting = {key: value for key, value in values.items() if _fits(value, current.get(key))}
        tensor_lists.copy([current[key] for key in fitting], list(fitting.values()))
        for index, name in (key for key in values if key not in fitting):
            device = current[index, name].device if (index, name) in current else None
            self._tables[index][name] = values[index, name].to(device, copy=True)

    def reset(self, start: Values) -> None:
        """Restore the values in `start`, and set every buffer that is not in `start` to None."""
        self.assign(start)
        self.clear_except(start.keys())

    def clear_except(self, kept: Set[Key]) -> None:
        for index, name in self._aliases.keys() - kept:
            self._tables[index][name] = None


def changes(values: Values, since: Values) -> Values:
    """Return all small buffers, and the large buffers that differ from `since`."""
    return {
        key: tensor
        for key, tensor in values.items()
        if tensor.numel() < _LARGE_BUFFER_ELEMENTS or key not in since or not same_bits(tensor, since[key])
    }


def _fits(source: Tensor, target: Tensor | None) -> bool:
    return target is not None and target.shape == source.shape and target.dtype == source.dtype


def memory_of(tensor: Tensor) -> Any:
    """Return a value that is equal for tensors that view the same memory in the same way."""
    if type(tensor) is not Tensor or tensor.layout is not torch.strided:
        return object()
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
