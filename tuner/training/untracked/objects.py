"""Walks through live objects and takes their fingerprints, without running any of their code."""

import functools
import hashlib
import itertools
import pickle
import random
from collections import deque
from collections.abc import Container, Iterator
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from tuner.training.state.hashes import raw_bytes
from tuner.training.untracked import user_code

GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
SCALARS = (NoneType, int, float, complex, str, bytes, np.generic, range, torch.dtype, torch.device)
CONTAINERS = (list, tuple, dict, set, frozenset, deque)
CODE = (ModuleType, FunctionType, BuiltinFunctionType, type)
MODULE_FIELDS = frozenset(vars(nn.Module())) | {"_compiled_call_impl"}
MODULE_TABLES = ("_modules", "_parameters", "_buffers")

# What these print, plot or log is not part of a trial's result.
_OUTPUT_PACKAGES = (
    *("_io", "io", "_csv", "csv", "logging", "pprint", "warnings", "time", "loguru", "structlog"),
    *("tqdm", "rich", "progressbar", "alive_progress", "fastprogress", "IPython", "matplotlib", "seaborn"),
    *("wandb", "mlflow", "tensorboardX", "comet_ml", "neptune", "clearml", "aim", "visdom"),
    *("torch.utils.tensorboard", "torchvision.utils", "torch.profiler", "torch.cuda.streams"),
)
_OUTPUT_PREFIXES = tuple(f"{package}." for package in _OUTPUT_PACKAGES)

_ITEMS_AT_EACH_END = 64
_MAX_OBJECTS = 4000
_MAX_NUMBERS = 100_000  # of a list that is hashed whole
_MAX_ELEMENTS = 2**18  # of an array that is hashed whole
_MAX_TENSOR_ELEMENTS, _TENSOR_SAMPLES = 2**14, 2**10


def is_a(obj: object, kinds: type | tuple[type, ...]) -> bool:
    """Unlike `isinstance`, this does not ask a proxy for its `__class__`."""
    return issubclass(type(obj), kinds)


def is_output(obj: Any) -> bool:
    if is_a(obj, ModuleType):
        return f"{obj.__name__}.".startswith(_OUTPUT_PREFIXES)
    if is_a(obj, CODE):
        return obj is print or f"{obj.__module__}.".startswith(_OUTPUT_PREFIXES)
    kind: type = type(obj)
    return _is_output_class(kind)


def is_users(obj: object) -> bool:
    """Return whether the object's class is the user's own."""
    return user_code.is_users(type(obj).__module__)


def fields(obj: object) -> dict[str, Any]:
    try:
        found = object.__getattribute__(obj, "__dict__")
    except AttributeError:
        return {}
    return found if type(found) is dict else {}


def attributes(obj: object) -> dict[str, Any]:
    """Leaves out the fields that every module has, and a library's private ones, which are mostly caches."""
    left_out, is_library = MODULE_FIELDS if is_a(obj, nn.Module) else (), not is_users(obj)
    return {
        key: value
        for key, value in fields(obj).items()
        if key not in left_out and not (is_library and key.startswith("_") and not is_a(value, GENERATORS))
    }


def walk(name: str, root: Any, skip: Container[Any] = ()) -> Iterator[tuple[str, Any, bool]]:
    """Yield the path of each object in `root`, the object, and whether it lies in a dataset or a loader.

    `skip` holds the ids of objects to leave out, and (id, key) for single attributes or items.
    """
    queue, seen = deque([(name, root, False)]), set()
    for _ in range(_MAX_OBJECTS):
        if not queue:
            return
        path, obj, in_data = queue.popleft()
        if is_a(obj, SCALARS):
            yield path, obj, in_data
        elif id(obj) not in seen and id(obj) not in skip and not is_output(obj):
            seen.add(id(obj))
            yield path, obj, (in_data := in_data or is_a(obj, (Dataset, DataLoader)))
            parts = (part for part in _parts(obj) if (id(obj), part[0]) not in skip)
            queue.extend((path + suffix, part, in_data) for _, suffix, part in parts)


def fingerprint(root: Any, skip: Container[Any] = ()) -> Any:
    """Return a value that changes when `root` changes. Large arrays and containers are sampled.

    Of a dataset it covers only the generators, because datasets often cache what they load.
    """
    if is_a(root, SCALARS):
        return repr(root)
    parts = walk("", root, skip)
    return [(path, _own_state(obj)) for path, obj, in_data in parts if not in_data or is_a(obj, GENERATORS)]


@functools.cache
def _is_output_class(kind: type) -> bool:
    return any(f"{base.__module__}.".startswith(_OUTPUT_PREFIXES) for base in kind.__mro__)


def _parts(obj: Any) -> list[tuple[Any, str, Any]]:
    """Return the key, the path's suffix and the value of each part."""
    if is_a(obj, (*CODE, *GENERATORS, Tensor, np.ndarray, set, frozenset)):
        return []
    if is_a(obj, dict):
        items = [(key if is_a(key, (str, int)) else id(key), item) for key, item in _ends(dict.items(obj))]
        return [(key, f"[{key!r}]", item) for key, item in items]
    if is_a(obj, CONTAINERS):
        return [(i, f"[{i}]", item) for i, item in zip(_ends(range(len(obj))), _ends(obj), strict=True)]
    named = attributes(obj)
    if is_a(obj, DataLoader):  # the trial seeds its samplers and its generator
        named = {key: fields(obj).get(key) for key in ("dataset", "collate_fn", "worker_init_fn")}
    elif is_a(obj, functools.partial):
        named = {"func": obj.func, "args": obj.args, "keywords": obj.keywords}
    elif is_a(obj, MethodType):
        named = {"__func__": obj.__func__, "__self__": obj.__self__}
    for table in MODULE_TABLES if is_a(obj, nn.Module) else ():
        named |= fields(obj).get(table, {})
    return [(key, f".{key}", value) for key, value in named.items()]


def _ends(items: Any) -> list[Any]:
    if len(items) <= 2 * _ITEMS_AT_EACH_END:
        return list(items)
    return [
        *itertools.islice(items, _ITEMS_AT_EACH_END),
        *itertools.islice(reversed(items), _ITEMS_AT_EACH_END),
    ]


def _own_state(obj: Any) -> Any:
    if is_a(obj, SCALARS):
        return repr(obj)
    if is_a(obj, Tensor):
        return _tensor_state(obj)
    if is_a(obj, np.ndarray):
        rows = obj[:: -(-obj.size // _MAX_ELEMENTS)] if obj.ndim and obj.size else obj
        return obj.shape, hashlib.sha1(rows.tobytes()).digest()
    if is_a(obj, torch.Generator):
        return obj.get_state().numpy().tobytes()
    if is_a(obj, GENERATORS) and not is_a(obj, random.SystemRandom):
        return pickle.dumps(obj)
    if is_a(obj, (set, frozenset)) or (is_a(obj, CONTAINERS) and len(obj) > 2 * _ITEMS_AT_EACH_END):
        return len(obj), _hash_of_numbers(dict.values(obj) if is_a(obj, dict) else obj)
    return id(obj.__code__) if is_a(obj, FunctionType) else type(obj)


def _hash_of_numbers(items: Any) -> int | None:
    if 0 < len(items) <= _MAX_NUMBERS and is_a(next(iter(items)), (int, float)):
        with suppress(TypeError):
            return hash(tuple(items))
    return None


def _tensor_state(tensor: Tensor) -> Any:
    version = 0 if tensor.is_inference() else tensor._version
    is_plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout is torch.strided
    if not is_plain or tensor.is_meta or tensor.is_nested:
        return id(tensor), version
    if tensor.numel() <= _MAX_TENSOR_ELEMENTS:
        return tensor.shape, hashlib.sha1(raw_bytes(tensor).data).digest()
    # The version counter shows a small edit in place, and the sample shows a large one through `.data`.
    sample = tensor.detach().reshape(-1)[:: tensor.numel() // _TENSOR_SAMPLES | 1]
    return tensor.shape, version, hashlib.sha1(raw_bytes(sample).data).digest()
