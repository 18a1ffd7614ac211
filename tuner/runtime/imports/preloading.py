"""Makes a sweep's imports in the process that its trials are forked from, as far as that is safe."""

import gc
import itertools
import logging
import os
import random
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.artifacts import private
from tuner.runtime import generators
from tuner.runtime.imports import import_paths, libraries, shadowing
from tuner.runtime.launch import Import, Program

# PyArrow, which pandas imports, starts this thread. Its allocator prepares for forks itself.
_HARMLESS_THREAD = "jemalloc_bg_thd"
_HARMLESS_FILES = ("/dev/null", "/dev/urandom")

# Rich, which many libraries import, draws the first id of its hyperlinks from Python's generator.
_HARMLESS_DRAW = "rich.style"

python_draws: dict[Import, int] = {}  # the 32-bit words that a preloaded import took, for trials to take too
_temporary_folders: list[str] = []  # that the preloaded imports have made
_unseeded: dict[int, random.Random] = {}  # the same, by their ids


class Unsafe(Exception):
    """The import after this many others failed, or left something that forks must not share."""

    def __init__(self, imports: int, note: str = "") -> None:
        self.imports, self.note = imports, note


def preload(program: Program, limit: int | None, announce: Callable[[int], None]) -> None:
    """Make at most `limit` imports. Before each, call `announce` with the number that have been safe."""
    with _as_in_a_trial(program) as paths, _private_generators_noted():
        if not program.has_own_process:
            shadowing.unload_shadowed(program, paths)
        before = _Footprint.measure()
        statements = itertools.chain(libraries.at_top(program), program.imports or ())
        for count, statement in enumerate(itertools.islice(statements, limit if program.preload else 0)):
            announce(count)
            modules, state, may_draw = len(sys.modules), random.getstate(), _HARMLESS_DRAW not in sys.modules
            try:
                __import__(statement.module, fromlist=statement.names)
            except BaseException:
                raise Unsafe(count) from None  # the trial makes this import itself, and shows the error
            if len(sys.modules) == modules:
                continue
            if may_draw and _HARMLESS_DRAW in sys.modules and generators.python_draws_since(state) == 1:
                python_draws[statement] = 1
                random.setstate(state)
            if reason := (after := _Footprint.measure()).change_from(before) or _own_module(program):
                raise Unsafe(
                    count,
                    f"`{statement}` is not preloaded, because it {reason}. Each trial makes that import, and "
                    "those after it, for itself.\n",
                )
            before = after


def note_temporary_folders() -> None:
    kind = tempfile.TemporaryDirectory
    _temporary_folders.extend(each.name for each in gc.get_referrers(kind) if type(each) is kind)


def restore_temporary_folders() -> None:
    """A library may make a folder as it is imported, as wandb does, and each trial's exit removes that."""
    for folder in _temporary_folders:
        private.make_temporary_folder(Path(folder))


@contextmanager
def _as_in_a_trial(program: Program) -> Iterator[import_paths.ImportPaths]:
    with suppress(OSError):  # the trial reports a folder that is missing
        os.chdir(program.code)
    paths = import_paths.of(program)
    paths.add()
    yield paths
    for path in paths.first + paths.last:
        with suppress(ValueError):
            sys.path.remove(path)
    os.chdir("/")


def renew_private_generators() -> None:
    """In a trial: give a new seed to each `random.Random()` that the preloaded imports made without one.

    Libraries draw names from those. With one name, a trial would load the rows that `datasets` has cached for
    another.
    """
    for generator in _unseeded.values():
        random.Random.seed(generator)


@contextmanager
def _private_generators_noted() -> Iterator[None]:
    seed = random.Random.seed

    def noting(generator: random.Random, a: Any = None, version: int = 2) -> None:
        _unseeded.pop(id(generator), None)
        _unseeded.update({id(generator): generator} if a is None else {})
        seed(generator, a, version)

    random.Random.seed = noting  # type: ignore[method-assign,assignment]
    try:
        yield
    finally:
        random.Random.seed = seed  # type: ignore[method-assign]


@dataclass(frozen=True)
class _Footprint:
    """The parts of a process that a fork loses, or that forks would share."""

    threads: int
    files: frozenset[str]
    has_children: bool
    random_states: dict[str, bytes]
    log_handlers: int  # if there is one, the user's `logging.basicConfig` does nothing

    @classmethod
    def measure(cls) -> "_Footprint":
        if _native_threads() > threading.active_count():  # a fork makes OpenBLAS end its threads
            os.waitpid(os.fork() or os._exit(0), 0)
        return cls(
            _native_threads(),
            _open_files(),
            _has_children(),
            generators.fingerprints(),
            len(logging.root.handlers),
        )

    def change_from(self, before: "_Footprint") -> str | None:
        if any("/dev/nvidia" in file for file in self.files - before.files):
            return "uses the GPU"
        if self.threads > before.threads:
            return "starts a thread"
        if self.has_children:
            return "starts a process"
        if opened := sorted(self.files - before.files):
            return f"keeps {opened[0]} open"
        if self.log_handlers != before.log_handlers:
            return "configures logging"
        if not before.random_states.items() <= self.random_states.items() or generators.has_drawn_unseeded():
            return "seeds or uses a global random generator"
        return None


def _own_module(program: Program) -> str | None:
    folder = (f"{program.code}{os.sep}", f"{program.code.resolve()}{os.sep}")
    # A lazy module would import more if it were asked for an attribute.
    files = {
        name: getattr(module, "__dict__", {}).get("__file__") for name, module in sys.modules.copy().items()
    }
    own = [name for name, file in files.items() if isinstance(file, str) and file.startswith(folder)]
    return f"imports the sweep's own module {min(own)}" if own else None


def _native_threads() -> int:
    names = []
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # it has just ended
            names.append((task / "comm").read_text().strip())
    return sum(name != _HARMLESS_THREAD for name in names)


def _open_files() -> frozenset[str]:
    files = set()
    for link in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):  # the listing's own descriptor
            files.add(str(link.readlink()))
    return frozenset(files.difference(_HARMLESS_FILES))


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True
