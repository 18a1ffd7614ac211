"""Pickles changes for a process that resumes. Objects that it has already are referred to, and not copied."""

import io
import os
import pickle
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

from torch import Tensor, strided
from torch.nn import Parameter

from tuner.errors import TrainingError
from tuner.training.state import objects
from tuner.training.state.object_graph import changes
from tuner.training.state.object_graph.changes import Address, Change
from tuner.training.state.object_graph.holders import SCALARS, Holders
from tuner.training.state.objects import is_a

# The tensors stay apart, because checkpoints hold them more cheaply than a pickle does.
Packed = tuple[bytes, list[Tensor]]

_NAMED, _ADDRESS, _TENSOR, _PATH, _OPAQUE, _ALIAS, _LEAF, _BAR = range(8)


class Pickling:
    """Paths in `folder`, the working directory, are kept relative to it. It moves with the trial."""

    def __init__(self, holders: Holders, folder: str | None) -> None:
        self._holders, self._folder = holders, folder

    def pack_changes(
        self, found: Iterable[Change], addresses: Mapping[int, Address]
    ) -> tuple[Packed, list[Change]]:
        """Also returns the changes that cannot be pickled."""
        found, failed = list(found), []
        try:
            return self.pack(found, addresses), []
        except Exception:  # an object's own `__reduce__` may raise anything
            packable = []
        for change in found:
            try:
                self.pack(change, addresses)
                packable.append(change)
            except Exception:
                failed.append(change)
        return self.pack(packable, addresses), failed

    def pack(self, value: Any, addresses: Mapping[int, Address]) -> Packed:
        holders, folder = self._holders, self._folder
        tensors: dict[int, tuple[int, Tensor]] = {}
        aliases = {_memory(obj): name for name, obj in holders.named.items() if type(obj) is Parameter}

        def reference(obj: Any) -> Any:
            if is_a(obj, SCALARS):
                is_path = folder and (type(obj) is str or is_a(obj, PurePath))
                is_inside = is_path and f"{obj}{os.sep}".startswith(f"{folder}{os.sep}")
                return (_PATH, type(obj), str(obj).removeprefix(str(folder))) if is_inside else None
            if (name := holders.names.get(id(obj))) is not None:
                return _NAMED, name
            if address := addresses.get(id(obj)):
                return _ADDRESS, *address
            if type(obj) is Tensor:
                if (name := aliases.get(_memory(obj))) is not None:  # as from `model.state_dict()`
                    return _ALIAS, name
                index = tensors.setdefault(id(obj), (len(tensors), obj))[0]
                return _LEAF if obj.requires_grad and obj.is_leaf else _TENSOR, index
            if is_a(obj, (tuple, list, dict, type)) or not holders.is_opaque(obj):
                return None
            if holders.roots.remakes_opaque:
                return (_OPAQUE,)
            if objects.is_ours(obj):
                raise pickle.PicklingError
            settings = {key: getattr(obj, key, None) for key in ("desc", "total", "disable")}
            return (_BAR, type(obj), settings) if objects.is_bar(obj) else None

        pickler = pickle.Pickler(file := io.BytesIO(), protocol=5)
        pickler.persistent_id = reference  # type: ignore[method-assign]
        pickler.dump(value)
        return file.getvalue(), [tensor.detach() for _, tensor in tensors.values()]

    def unpack(self, packed: Packed) -> Any:
        """The holders must be as they were in the sender's baseline."""

        def resolve(reference: tuple[Any, ...]) -> Any:
            kind, *rest = reference
            if kind == _OPAQUE:  # a new progress bar, logger or the like, inside another value
                return None
            if kind in (_TENSOR, _LEAF):
                return packed[1][rest[0]].requires_grad_(kind == _LEAF)
            if kind == _BAR:
                return rest[0](**rest[1])
            if kind == _PATH:
                return rest[0](f"{self._folder}{rest[1]}")
            try:
                if kind == _ADDRESS:
                    return changes.look_up(self._holders, (*rest,))
                named = self._holders.named[rest[0]]
                return named.detach() if kind == _ALIAS else named
            except LookupError:
                raise not_built_again(".".join(map(str, rest))) from None

        unpickler = pickle.Unpickler(io.BytesIO(packed[0]))
        unpickler.persistent_load = resolve  # type: ignore[method-assign]
        return unpickler.load()


def _memory(tensor: Tensor) -> Any:
    if tensor.layout is not strided or tensor.is_nested or not tensor.data_ptr():
        return id(tensor)
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def not_built_again(what: str) -> TrainingError:
    return TrainingError(
        f"`{what}` is not what it was when the trial began. The code before training runs again when a "
        "trial resumes, and must build the same objects each time"
    )
