"""Shallow copies of mutable values, which show whether a value has changed in place, and can restore it."""

import copy
import math
import operator
import random
from collections import deque
from collections.abc import Iterable
from enum import Enum, auto
from itertools import islice
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor

from tuner.training.state import hashes, objects
from tuner.training.state.objects import is_a
from tuner.training.state.values import restore_into

_MAX_ARRAY_ELEMENTS, _SAMPLES = 2**16, 256
_MAX_BYTES_HASHED_ON_GPU = 2**26  # the hash takes several times that memory


class _Entry(Enum):
    UNCHANGED = auto()


def are_identical(ones: Iterable[Any], others: Iterable[Any]) -> bool:
    """Compare as far as the shorter goes."""
    return all(map(operator.is_, ones, others))


def shallow_copy(obj: Any) -> Any:
    if is_a(obj, Tensor):
        return obj.detach().clone()
    if is_a(obj, objects.GENERATORS):
        return copy.deepcopy(obj)
    if is_a(obj, (np.ndarray, set)):
        return obj.copy()
    return list(obj) if is_a(obj, (list, deque)) else dict(table_of(obj))


def restore(obj: Any, content: Any) -> None:
    """`content` is from `shallow_copy` or `Contents.now`."""
    if is_a(obj, Tensor) and (obj.shape, obj.dtype) == (content.shape, content.dtype):
        obj.data.copy_(content)
    elif is_a(obj, (Tensor, np.ndarray, set, list, deque, *objects.GENERATORS)):
        restore_into(obj, content)
    else:
        table = table_of(obj)
        items = [(key, table[key] if value is _Entry.UNCHANGED else value) for key, value in content.items()]
        table.clear()
        for key, value in items:  # a Counter's `update` would add
            table[key] = value


def table_of(obj: Any) -> dict[Any, Any]:
    return obj if is_a(obj, dict) else objects.fields(obj)


class Contents:
    """What one mutable object holds now.

    Of a container with over `max_items` items it keeps only the length. Of an array that is too large to copy
    it keeps a hash, which beyond `max_hashed_bytes` is that of a sample.
    """

    def __init__(self, obj: Any, max_items: int, max_tensor_elements: int, max_hashed_bytes: float) -> None:
        self.obj, self._max_hashed_bytes = obj, max_hashed_bytes
        self._is_array = is_a(obj, (Tensor, np.ndarray))
        self._is_sequence = is_a(obj, (list, deque))
        self._is_table = not (self._is_array or self._is_sequence or is_a(obj, (set, *objects.GENERATORS)))
        if self._is_array:
            is_plain = is_a(obj, np.ndarray) or _is_dense(obj)
            is_copied = is_plain and math.prod(obj.shape) <= (
                max_tensor_elements if is_a(obj, Tensor) else _MAX_ARRAY_ELEMENTS
            )
        else:
            is_copied = not is_a(obj, random.SystemRandom) and (
                is_a(obj, objects.GENERATORS) or len(table_of(obj) if self._is_table else obj) <= max_items
            )
        self.copy = shallow_copy(obj) if is_copied else None
        self._summary = self._summarize()

    def has_changed(self) -> bool:
        obj, old = self.obj, self.copy
        if self._summarize() != self._summary:
            return True
        if old is None:
            return False
        if self._is_sequence:
            return not are_identical(obj, old)
        if self._is_table:
            table = table_of(obj)
            return not (are_identical(table.values(), old.values()) and are_identical(table, old))
        if is_a(obj, Tensor):  # reading a GPU's tensor would make the host wait
            return obj.is_cpu and not (torch.equal(obj, old) or hashes.same_bits(obj, old))
        return obj.tobytes() != old.tobytes() if self._is_array else is_a(obj, set) and obj != old

    def now(self) -> Any:
        """Return what `restore` needs to repeat the change. A tensor is not copied."""
        if is_a(self.obj, Tensor):
            return self.obj.detach()
        content, old = shallow_copy(self.obj), self.copy
        if not self._is_table or old is None:
            return content
        return {k: _Entry.UNCHANGED if k in old and old[k] is v else v for k, v in content.items()}

    def appended(self) -> list[tuple[tuple[Any, ...], int, list[Any]]] | None:
        """If the only change is that lists have grown, return each one's key, earlier length and new items.

        The key is empty for this object itself. A dict's new list, as in a defaultdict, counts as grown.
        """
        obj, old = self.obj, self.copy
        if self._is_sequence and len(obj) > self._summary and are_identical(obj, old or ()):
            return [((), self._summary, list(islice(obj, self._summary, None)))]
        if is_a(obj, dict) and old is not None and len(obj) > len(old):
            new = list(obj.items())[len(old) :]
            if are_identical(obj.values(), old.values()) and all(type(value) is list for _, value in new):
                return [((key,), 0, list(value)) for key, value in new]
        return None

    def is_overwritten(self) -> bool:
        """Return whether it is a dict or an object that has the same keys as before, with other values."""
        return self._is_table and len(table_of(self.obj)) == self._summary

    def undo(self) -> None:
        if self.copy is not None:
            restore(self.obj, self.copy)
        elif self.appended():
            truncate(self.obj, self._summary)
        else:
            return
        self._summary = self._summarize()

    def _summarize(self) -> Any:
        obj = self.obj
        if not self._is_array:
            if is_a(obj, objects.GENERATORS):
                return objects.generator_state(obj)
            return len(table_of(obj) if self._is_table else obj)
        if is_a(obj, np.ndarray):
            return obj.shape, self.copy is None and self._hash_of_array(obj)
        if self.copy is not None and obj.is_cpu:
            return obj.shape
        version = None if obj.is_inference() else obj._version  # an edit through `.data` does not raise it
        if not (_is_dense(obj) and 0 not in obj.stride()):
            return version
        if obj.nbytes <= min(self._max_hashed_bytes, math.inf if obj.is_cpu else _MAX_BYTES_HASHED_ON_GPU):
            return obj.shape, hashes.on_device([obj])
        if not (obj.is_cpu and obj.is_contiguous()):
            return version
        return version, hashes.checksum(obj.detach().view(-1)[:: obj.numel() // _SAMPLES | 1])

    def _hash_of_array(self, array: Any) -> int:
        may_change = array.flags.writeable and not is_a(array, np.memmap)
        if may_change and array.nbytes <= self._max_hashed_bytes and not array.dtype.hasobject:
            return xxhash.xxh3_64_intdigest(np.ravel(np.asarray(array), "K").view(np.uint8).data)
        return xxhash.xxh3_64_intdigest(array.flat[:: array.size // _SAMPLES | 1].tobytes())


def _is_dense(tensor: Tensor) -> bool:
    is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
    return is_plain and not (tensor.is_meta or tensor.is_nested)


def truncate(sequence: Any, length: int) -> None:
    while len(sequence) > length:
        sequence.pop()
