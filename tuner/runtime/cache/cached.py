"""`tuner.cached`: a function's result is computed once for each sweep and node, and trials map it."""

import fcntl
import functools
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FunctionType
from typing import Any, ParamSpec, TypeVar

from tuner.artifacts import private
from tuner.runtime import generators, trainers
from tuner.runtime.cache import cache_keys, mapped_pickles

# In a trial, this environment variable names the cache's folder. It is empty under `run_local`.
FOLDER_VARIABLE = "TUNER_CACHE"

P = ParamSpec("P")
R = TypeVar("R")


def cached(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function that loads data, so that a sweep calls it only once on each machine.

    Every call gets its own view of the result. Arrays, tensors and DataFrames share their memory between
    trials until one changes them, and no trial sees another's changes. The function runs with random
    generators that are seeded from its name and arguments, and the trial's generators are left as they were.
    Outside a sweep, the function runs at every call.

    Args:
        function: Its arguments must be numbers, strings, paths, None, or lists, tuples and dicts of those.
            Its result must be picklable. It runs once for each combination of its arguments and of what
            it reads from enclosing variables, global variables and the environment.

    Returns:
        The decorated function. In a trial, it raises TrainingError if an argument or the result is
        unsuitable, or if the result cannot be stored.

    Example:
        >>> import torch, tuner
        >>> @tuner.cached
        ... def load(samples):
        ...     return torch.randn(samples, 3)
        >>> tuner.run_local(lambda trial: trial.report(rows=len(load(64))), {}).reports
        [{'rows': 64}]
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return _call(function, args, kwargs)

    return call


def renew(loaded: object) -> None:
    """Give today's code to a cached function that an earlier release pickled with its own.

    Such a pickle also names `_own_folder` and `_locked`, so it loads only while those exist.
    """
    if isinstance(loaded, FunctionType) and loaded.__globals__.get("__name__") == "tuner.runtime.caching":
        loaded.__code__, loaded.__globals__["_call"] = cached(loaded).__code__, _call


def _call(function: Callable[..., R], args: tuple[Any, ...], kwargs: dict[str, Any]) -> R:
    """Uploaded pickles call this, so its name and signature must stay."""
    if (folder := os.environ.get(FOLDER_VARIABLE)) is None:
        return function(*args, **kwargs)
    key = cache_keys.of_call(function, args, kwargs, own_folder := _own_folder())

    def compute() -> R:
        with generators.preserved():
            generators.seed(lambda name: zlib.crc32(f"{key.call}/{name}".encode()))
            return function(*args, **kwargs)

    if not folder:
        return compute()
    path = private.make_temporary_folder(Path(folder)) / key.whole  # loading a pickle runs code
    own = path.with_name(f"{path.name}.{Path(own_folder).name}") if own_folder else path
    if not (path.exists() or own.exists()):
        with _locked(path.with_suffix(".lock")):
            if not (path.exists() or own.exists()):
                mapped_pickles.write(own, compute(), function.__qualname__)
                # Paths into this trial's folder are of no use to another, and end with the trial.
                if own_folder and not mapped_pickles.has_text(own, Path(own_folder).name):
                    own.rename(path)
    # The trial that computed the result maps it too, so that all trials get the same memory layout.
    with generators.preserved():  # unpickling may import a module, or run a constructor
        result: R = mapped_pickles.read(path if path.exists() else own)
    return result


@contextmanager
def folder_set(folder: Path | None) -> Iterator[None]:
    """Mark the block as a trial's. Without a folder, results are computed in the same way, and not kept."""
    before = os.environ.get(FOLDER_VARIABLE)
    os.environ[FOLDER_VARIABLE] = str(folder or "")
    try:
        yield
    finally:
        del os.environ[FOLDER_VARIABLE]
        os.environ.update({} if before is None else {FOLDER_VARIABLE: before})


def _own_folder() -> str:
    """The trial's working directory, if no other trial has one of that path."""
    folder, trial = trainers.working_directory() or "", os.environ.get(trainers.ID_VARIABLE)
    return folder if trial and trial in Path(folder).name else ""


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The kernel frees the lock if the trial is killed, and another trial then computes the result."""
    with path.open("w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)  # unlike flock's lock, this one is not inherited by a forked pool
        yield
