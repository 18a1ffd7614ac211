"""Tells kinds of live objects apart, without running any of their code."""

import functools
import pickle
import random
from collections import deque
from types import BuiltinFunctionType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np
import torch
from torch import nn

from tuner.training.state.source import user_code

GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
SCALARS = (NoneType, int, float, complex, str, bytes, np.generic, range, torch.dtype, torch.device)
CONTAINERS = (list, tuple, dict, set, frozenset, deque)
CODE = (ModuleType, FunctionType, BuiltinFunctionType, type)
MODULE_FIELDS = frozenset(vars(nn.Module())) | {"_compiled_call_impl"}

# What these print, plot or log is not part of a trial's result, and each process has its own threads.
_OUTPUT_PACKAGES = (
    *("_io", "io", "_csv", "csv", "logging", "pprint", "warnings", "time", "loguru", "structlog"),
    *("tqdm", "rich", "progressbar", "alive_progress", "fastprogress", "IPython", "matplotlib", "seaborn"),
    *("wandb", "mlflow", "tensorboardX", "comet_ml", "neptune", "clearml", "aim", "visdom"),
    *("torch.utils.tensorboard", "torchvision.utils", "torch.profiler", "torch.cuda.streams"),
    *("threading", "concurrent", "multiprocessing", "subprocess", "psutil", "tempfile", "filelock"),
)
_OUTPUT_PREFIXES = tuple(f"{package}." for package in _OUTPUT_PACKAGES)


def is_a(obj: object, kinds: type | tuple[type, ...]) -> bool:
    """Unlike `isinstance`, this does not ask a proxy for its `__class__`."""
    return issubclass(type(obj), kinds)


def is_output(obj: Any) -> bool:
    if is_a(obj, ModuleType):
        return f"{obj.__name__}.".startswith(_OUTPUT_PREFIXES)
    if is_a(obj, CODE):
        return obj is print or f"{obj.__module__}.".startswith(_OUTPUT_PREFIXES)
    return derives_from(obj, _OUTPUT_PREFIXES)


def derives_from(obj: object, prefixes: tuple[str, ...]) -> bool:
    """Return whether the object's class, or a base of it, is from a module whose name begins so."""
    kind: type = type(obj)
    return _has_base_in(kind, prefixes)


def is_bar(obj: object) -> bool:
    return derives_from(obj, ("tqdm.",))


def is_ours(obj: object) -> bool:
    """A prepared loader's position is a plain value."""
    module = type(obj).__module__
    return module.startswith("tuner.") and module != "tuner.training.data.sampling"


def is_users(obj: object) -> bool:
    """Return whether the object's class is the user's own."""
    return user_code.is_users(type(obj).__module__)


def fields(obj: object) -> dict[str, Any]:
    try:
        found = object.__getattribute__(obj, "__dict__")
    except AttributeError:
        return {}
    return found if type(found) is dict else {}


def generator_state(generator: Any) -> bytes:
    if is_a(generator, torch.Generator):
        return bytes(generator.get_state().numpy())
    return b"" if is_a(generator, random.SystemRandom) else pickle.dumps(generator)


@functools.cache
def _has_base_in(kind: type, prefixes: tuple[str, ...]) -> bool:
    return any(f"{base.__module__}.".startswith(prefixes) for base in kind.__mro__)
