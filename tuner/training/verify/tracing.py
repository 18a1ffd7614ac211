"""For `tuner verify`: hashes all tracked state after each step, and searches for untracked state."""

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
_MAX_DEPTH = 4
_MAX_CHILDREN = 50
_MAX_ARRAY_BYTES = 100_000


class Tracer:
    """Finds the user's untracked variables that change during the step loop.

    Create it inside the user's call of `trial.steps`, while the variables still hold their initial values.
    """

    def __init__(self, tracked: Tracked) -> None:
        self._tracked = tracked
        self._frames = list(_user_frames())
        self._initial = {name: fingerprint for name, _, fingerprint in self._untracked()}
        self._suspects: dict[str, Suspect] = {}

    def trace(self, step: int) -> Traced:
        for name, value, fingerprint in self._untracked():
            is_generator = isinstance(value, _GENERATORS)
            # Always suspect a dataset's generator. Loader processes may draw from it, and that change would
            # not be visible in this process.
            if name in self._initial and (
                fingerprint != self._initial[name] or (is_generator and "dataset" in name)
            ):
                self._suspects[name] = Suspect(name, type(value).__name__, is_generator)
        return Traced(step, dict(hashes("", self._tracked.state_dicts())), list(self._suspects.values()))

    def _untracked(self) -> Iterator[tuple[str, Any, Any]]:
        objects = vars(self._tracked.state)
        parameters: list[Tensor] = [
            p for module in self._tracked.modules.values() for p in module.parameters()
        ]
        parameters += [p for o in self._tracked.optimizers for p in parameters_of(o)]
        seen = {id(self._tracked.state), *map(id, [*objects.values(), *parameters])}
        roots: dict[str, Any] = {}
        for frame in self._frames:
            roots |= {name: value for name, value in frame.f_locals.items() if name not in roots}
        for frame in self._frames:
            roots |= {name: value for name, value in frame.f_globals.items() if name not in roots}
        for name, module in self._tracked.modules.items():  # attributes outside the state dict
            for path, layer in module.named_modules(prefix=name):
                roots |= {f"{path}.{key}": value for key, value in vars(layer).items() if key != "training"}
        # Search loaders first, so that a dataset's generator is named by its path from the loader.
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
    elif isinstance(value, int | float | str | np.generic):  # use repr: equal values may pickle differently
        yield name, zlib.crc32(repr(value).encode())


def _user_frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") != "tuner.training.runner":
        if not str(frame.f_globals.get("__name__")).startswith("tuner."):
            yield frame
        frame = frame.f_back


def _search(name: str, value: Any, seen: set[int], depth: int) -> Iterator[tuple[str, Any, Any]]:
    """Yield (path, value, fingerprint) for `value` and for each object in it that could hold state."""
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
        yield name, value, _fingerprint(value.state_dict())
        return
    elif isinstance(value, _GENERATORS + _VALUES) and getattr(value, "nbytes", 0) < _MAX_ARRAY_BYTES:
        yield name, value, _fingerprint(value)
    if depth < _MAX_DEPTH:
        for path, part in _children(name, value):
            yield from _search(path, part, seen, depth + 1)


def _children(name: str, value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, DataLoader):  # skip its samplers, which the trial seeds itself
        return [(f"{name}.dataset", value.dataset), (f"{name}.collate_fn", value.collate_fn)]
    if isinstance(value, list | tuple | dict):
        keys = list(value if isinstance(value, dict) else range(len(value)))[:_MAX_CHILDREN]
        return [(f"{name}[{key!r}]", value[key]) for key in keys if not isinstance(value[key], int | float)]
    if isinstance(value, _GENERATORS):
        return []
    attributes = list(getattr(value, "__dict__", {}).items())
    return [(f"{name}.{key}", part) for key, part in attributes if not key.startswith("_")][:_MAX_CHILDREN]


def _fingerprint(value: Any) -> Any:
    try:
        return signature(value)
    except TrainingError:
        return None
