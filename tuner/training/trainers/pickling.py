"""Pickles changes for a process that resumes. Objects that it has already are referred to, and not copied."""

import io
import os
import pickle
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

from torch import Tensor

from tuner.errors import TrainingError
from tuner.training.trainers import changes
from tuner.training.trainers.changes import Address, Change
from tuner.training.trainers.holders import SCALARS, Holders
from tuner.training.untracked.objects import is_a

# The tensors stay apart, because checkpoints hold them more cheaply than a pickle does.
Packed = tuple[bytes, list[Tensor]]

_NAMED, _ADDRESS, _TENSOR, _PATH, _OPAQUE = range(5)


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
                return _TENSOR, tensors.setdefault(id(obj), (len(tensors), obj))[0]
            is_opaque = not is_a(obj, (tuple, list, dict, type)) and holders.is_opaque(obj)
            return (_OPAQUE,) if is_opaque else None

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
            if kind == _TENSOR:
                return packed[1][rest[0]]
            if kind == _PATH:
                return rest[0](f"{self._folder}{rest[1]}")
            try:
                return (
                    self._holders.named[rest[0]]
                    if kind == _NAMED
                    else changes.look_up(self._holders, (*rest,))
                )
            except LookupError:
                raise not_built_again(".".join(map(str, rest))) from None

        unpickler = pickle.Unpickler(io.BytesIO(packed[0]))
        unpickler.persistent_load = resolve  # type: ignore[method-assign]
        return unpickler.load()


def not_built_again(what: str) -> TrainingError:
    return TrainingError(
        f"`{what}` is not what it was when the trial began. The code before training runs again when a "
        "trial resumes, and must build the same objects each time"
    )
