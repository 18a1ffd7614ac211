"""Makes a sweep's leading imports in the process that its trials are forked from, as far as that is safe."""

import ast
import gc
import itertools
import os
import random
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tuner.artifacts import private
from tuner.runtime import generators
from tuner.runtime.imports import import_paths, shadowing
from tuner.runtime.imports.leading_imports import Import, LeadingImports
from tuner.runtime.launch import Program

# PyArrow, which pandas imports, starts this thread. Its allocator prepares for forks itself.
_HARMLESS_THREAD = "jemalloc_bg_thd"
_HARMLESS_FILES = ("/dev/null", "/dev/urandom")

python_draws = 0  # by the preloaded imports
_python_state: Any = None  # of Python's generator, if the preloaded imports have drawn from it
_temporary_folders: list[str] = []  # that the preloaded imports have made
_unseeded: dict[int, random.Random] = {}  # the same, by their ids


class Unsafe(Exception):
    """The import after this many others failed, or left something that forks must not share."""

    def __init__(self, imports: int, note: str = "") -> None:
        self.imports, self.note = imports, note


def preload(program: Program, limit: int | None, announce: Callable[[int], None]) -> None:
    """Make at most `limit` imports. Before each, call `announce` with the number that have been safe."""
    global _python_state, python_draws
    with _as_in_a_trial(program) as paths, _private_generators_noted():
        if not program.has_own_process:
            shadowing.unload_shadowed(program, paths)
            random.seed(generators.Seeds.of(generators.IMPORT_LABEL).python)
        before = _Footprint.measure()
        reader, statements = _leading_imports(program)
        for count, statement in enumerate(itertools.islice(statements, limit if program.preload else 0)):
            announce(count)
            text, modules, state = ast.unparse(statement), len(sys.modules), random.getstate()
            try:
                exec(text, {})
            except BaseException:
                raise Unsafe(count) from None  # the trial makes this import itself, and shows the error
            # Rich, which many libraries import, draws a number. In the function, it would be the trial's own.
            may_draw = random.getstate() != state and not reader.is_in_function
            if may_draw and (draws := generators.python_draws_since(state)):
                python_draws += draws
                _python_state, states = random.getstate(), generators.fingerprints()
                before = replace(before, random_states=before.random_states | {"python": states["python"]})
            if len(sys.modules) != modules and (reason := _why_unsafe(program, before)):
                raise Unsafe(
                    count,
                    f"`{text}` is not preloaded, because it {reason}. Each trial makes that import, and "
                    "those after it, for itself.\n",
                )


def make_leading_imports(program: Program) -> None:
    """Make in a trial those that were not preloaded. One that fails is left to the program."""
    with suppress(Exception):
        for statement in _leading_imports(program)[1]:
            exec(ast.unparse(statement), {})


def note_temporary_folders() -> None:
    kind = tempfile.TemporaryDirectory
    _temporary_folders.extend(each.name for each in gc.get_referrers(kind) if type(each) is kind)


def restore_temporary_folders() -> None:
    """A library may make a folder as it is imported, as wandb does, and each trial's exit removes that."""
    for folder in _temporary_folders:
        private.make_temporary_folder(Path(folder))


def repeat_draws() -> None:
    """Leave Python's generator as if this trial of a training function had made the imports itself."""
    if _python_state is not None:
        random.setstate(_python_state)


def _leading_imports(program: Program) -> tuple[LeadingImports, Iterator[Import]]:
    if program.is_script:
        reader = LeadingImports(program.code.resolve())
        return reader, reader.of_file(program.code / program.entrypoint)
    source, _, function = program.entrypoint.rpartition(":")
    if program.entry_file:
        reader = LeadingImports(program.code)
        return reader, reader.of_file(program.code / source, function)
    reader = LeadingImports(program.code, source.partition(".")[0])
    return reader, reader.of_module(source, function)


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

    @classmethod
    def measure(cls) -> "_Footprint":
        if _native_threads() > threading.active_count():  # a fork makes OpenBLAS end its threads
            os.waitpid(os.fork() or os._exit(0), 0)
        return cls(_native_threads(), _open_files(), _has_children(), generators.fingerprints())

    def change_from(self, before: "_Footprint") -> str | None:
        if any("/dev/nvidia" in file for file in self.files - before.files):
            return "uses the GPU"
        if self.threads > before.threads:
            return "starts a thread"
        if self.has_children:
            return "starts a process"
        if opened := sorted(self.files - before.files):
            return f"keeps {opened[0]} open"
        if any(state != self.random_states[name] for name, state in before.random_states.items()):
            return "seeds or uses a global random generator"
        return None


def _why_unsafe(program: Program, before: _Footprint) -> str | None:
    if reason := _Footprint.measure().change_from(before):
        return reason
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
