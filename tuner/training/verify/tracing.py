"""For `tuner verify`: a hash of all tracked state after each step, and a search for untracked state."""

import inspect
import random
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from tuner.errors import TrainingError
from tuner.runtime.protocol import Suspect, Traced
from tuner.training.state.hashes import raw_bytes
from tuner.training.state.tracking import Tracked, parameters_of
from tuner.training.values import signature

_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
_VALUES = (int, float, np.generic, np.ndarray, Tensor, list, dict, set, deque)
_DEEPEST = 4
_WIDEST = 50
_LARGEST_ARRAY = 100_000


class Tracer:
    """Made where the user's function calls `trial.steps`, when its variables hold their first values."""

    def __init__(self, tracked: Tracked) -> None:
        self._tracked = tracked
        self._frames = list(_users_frames())
        self._first = {name: mark for name, _, mark in self._untracked()}
        self._suspects: dict[str, Suspect] = {}

    def trace(self, step: int) -> Traced:
        for name, value, mark in self._untracked():
            is_generator = isinstance(value, _GENERATORS)
            # A dataset's generator may be drawn from in loader processes, where no change shows here.
            if name in self._first and (mark != self._first[name] or (is_generator and "dataset" in name)):
                self._suspects[name] = Suspect(name, type(value).__name__, is_generator)
        return Traced(step, dict(hashes("", self._tracked.contents())), list(self._suspects.values()))

    def _untracked(self) -> Iterator[tuple[str, Any, Any]]:
        things = vars(self._tracked.state)
        parameters: list[Tensor] = [
            p for module in self._tracked.modules.values() for p in module.parameters()
        ]
        parameters += [p for o in self._tracked.optimizers for p in parameters_of(o)]
        seen = {id(self._tracked.state), *map(id, [*things.values(), *parameters])}
        roots: dict[str, Any] = {}
        for frame in self._frames:
            roots |= {name: value for name, value in frame.f_locals.items() if name not in roots}
        for frame in self._frames:
            roots |= {name: value for name, value in frame.f_globals.items() if name not in roots}
        for name, module in self._tracked.modules.items():  # what a module keeps outside its state dict
            for path, layer in module.named_modules(prefix=name):
                roots |= {f"{path}.{key}": value for key, value in vars(layer).items() if key != "training"}
        # Loaders first, so that a generator within a dataset is known by that path.
        for name, value in sorted(roots.items(), key=lambda root: not isinstance(root[1], DataLoader)):
            if not name.rpartition(".")[2].startswith("_"):
                yield from _search(name, value, seen, 0)


def hashes(name: str, value: Any) -> Iterator[tuple[str, int]]:
    if isinstance(value, Tensor):
        yield name, zlib.crc32(raw_bytes(value).data)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from hashes(f"{name}.{key}" if name else str(key), item)
    elif isinstance(value, list | tuple):
        yield f"len({name})", len(value)
        for index, item in enumerate(value):
            yield from hashes(f"{name}[{index}]", item)
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield name, zlib.crc32(value.tobytes())
    elif isinstance(value, int | float | str | np.generic):  # equal objects need not pickle alike
        yield name, zlib.crc32(repr(value).encode())


def _users_frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") != "tuner.training.runner":
        if not str(frame.f_globals.get("__name__")).startswith("tuner."):
            yield frame
        frame = frame.f_back


def _search(name: str, value: Any, seen: set[int], depth: int) -> Iterator[tuple[str, Any, Any]]:
    """Whatever could carry state, with a mark that changes when that state does."""
    if isinstance(value, int | float):
        yield name, value, repr(value)
        return
    is_code = inspect.ismodule(value) or inspect.isroutine(value) or inspect.isclass(value)
    if id(value) in seen or is_code or type(value).__module__.startswith(("tuner.", "logging")):
        return
    seen.add(id(value))
    if isinstance(value, nn.Module):
        yield name, value, dict(hashes("", value.state_dict()))
    elif hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        yield name, value, _mark(value.state_dict())
        return
    elif isinstance(value, _GENERATORS + _VALUES) and getattr(value, "nbytes", 0) < _LARGEST_ARRAY:
        yield name, value, _mark(value)
    if depth < _DEEPEST:
        for path, part in _parts(name, value):
            yield from _search(path, part, seen, depth + 1)


def _parts(name: str, value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, DataLoader):  # its samplers are made repeatable for it
        return [(f"{name}.dataset", value.dataset), (f"{name}.collate_fn", value.collate_fn)]
    if isinstance(value, list | tuple | dict):
        keys = list(value if isinstance(value, dict) else range(len(value)))[:_WIDEST]
        return [(f"{name}[{key!r}]", value[key]) for key in keys if not isinstance(value[key], int | float)]
    if isinstance(value, _GENERATORS):
        return []
    attributes = list(getattr(value, "__dict__", {}).items())
    return [(f"{name}.{key}", part) for key, part in attributes if not key.startswith("_")][:_WIDEST]


def _mark(value: Any) -> Any:
    try:
        return signature(value)
    except TrainingError:
        return None
