"""Follows the imports that the user's code makes in a trial, to find those that later trials can start with.

They are the libraries that it imports before it does either of these:

- It looks at what tells trials apart. Until then, every trial runs the same statements.
- It changes something that an import may read, such as an environment variable.
"""

import builtins
import json
import os
import random
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, TypeGuard

from tuner.runtime.imports import libraries, preloading
from tuner.runtime.launch import Import, Launch

_FILE = "imports.json"
_MAX_BYTES = 2**14  # they become a part of each request to a fork server
_VARIABLES_OF_A_TRIAL = ("TUNER_PARAMS", "TUNER_TRIAL_", "WANDB_SWEEP_PARAM_PATH")


def recorded(scratch: Path) -> tuple[Import, ...] | None:
    """None until the trial with this scratch folder has found them all."""
    with suppress(OSError, ValueError):
        return tuple(Import(name, tuple(names)) for name, names in json.loads((scratch / _FILE).read_bytes()))
    return None


class Recorder:
    """In a trial that is not to record, this only repeats the random draws of the preloaded imports."""

    def __init__(self, launch: Launch) -> None:
        self._program, self._pid = launch.program, os.getpid()
        self._file = launch.scratch / _FILE if launch.scratch and launch.records_imports else None
        self._imports: list[Import] = []
        self._import = builtins.__import__
        self._is_in_users_code = self._is_in_library = False
        self._watched: dict[ModuleType, dict[str, Any]] = {}  # with copies of their variables
        self._settings: object = None
        self._classes: list[tuple[object, type]] = []  # of the objects whose use ends the recording

    @contextmanager
    def users_code(self) -> Iterator[None]:
        """What is changed outside such blocks is not the user's doing."""
        if self._file:
            self._note_settings()
            self._end_at(os.environ, "__getitem__", lambda name: name.startswith(_VARIABLES_OF_A_TRIAL))
        self._is_in_users_code = True
        self._install()
        try:
            yield
        finally:
            if self._file and self._has_changed():
                self.close()
            self._is_in_users_code = False
            self._install()

    @contextmanager
    def function(self, trial: object) -> Iterator[None]:
        """For the call of the training function."""
        with closing(self), self.users_code():
            if self._file:
                self._end_at(trial, "__getattribute__", lambda name: not name.startswith("_"))
            yield

    @contextmanager
    def script(self, arguments: Sequence[str]) -> Iterator[None]:
        """For a whole script, which gets these arguments."""
        sys.argv = _arguments(arguments, self._note_use) if self._file else list(arguments)
        with closing(self), self.users_code():
            yield

    def close(self) -> None:
        """End the recording."""
        if (file := self._file) and os.getpid() == self._pid:
            while len(text := json.dumps(self._imports)) > _MAX_BYTES:
                self._imports.pop()
            with suppress(OSError):  # the next trial then records
                file.write_text(text)
        self._file, self._watched = None, {}
        self._install()

    def _on_import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        statement = Import(name, tuple(fromlist or ()))
        try:
            if level or not self._is_users(sys._getframe().f_back):
                return self._import(name, globals, locals, fromlist, level)
            random.getrandbits(32 * preloading.python_draws.pop(statement, 0))
            with self._recording(statement):
                return self._import(name, globals, locals, fromlist, level)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # without this frame
            raise

    @contextmanager
    def _recording(self, statement: Import) -> Iterator[None]:
        if not self._file or not libraries.is_library(statement.module, self._program):
            self._install()  # or no longer
            yield
            return
        count, known = len(sys.modules), _variables(sys.modules.get(statement.module))
        if (may_load := not known or not known.keys() >= {*statement.names}) and self._has_changed():
            self.close()
        try:
            with self._in_library():
                yield
        except BaseException:
            if len(sys.modules) != count:  # no template can repeat a part of an import
                self.close()
            raise
        if self._file:
            self._imports += [statement] * (len(sys.modules) != count)
            self._watch(statement.module)
            if may_load:
                self._note_settings()

    @contextmanager
    def _in_library(self) -> Iterator[None]:
        was_in_library, self._is_in_library = self._is_in_library, True
        self._install()
        try:
            yield
        finally:
            self._is_in_library = was_in_library
            self._install()

    def _is_users(self, frame: FrameType | None) -> bool:
        if not frame or threading.current_thread() is not threading.main_thread():
            return False
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        is_installed = frame.f_code.co_filename.startswith(libraries.FOLDERS)
        return not is_installed or package == libraries.own_package(self._program)

    def _watch(self, name: str) -> None:
        """The user's code can now assign to variables of this module, its package and their submodules."""
        top = name.partition(".")[0]
        for outer in filter(_is_module, map(sys.modules.get, (top, name))):
            for module in filter(_is_module, [outer, *_variables(outer).values()]):
                if module not in self._watched and str(_variables(module).get("__name__")).startswith(top):
                    self._watched[module] = _variables(module).copy()

    def _note_settings(self) -> None:
        self._watched = {module: _variables(module).copy() for module in self._watched}
        with self._in_library():  # torch's getters make imports
            self._settings = _settings()

    def _has_changed(self) -> bool:
        with self._in_library():
            settings = _settings()
        # A private variable of the standard library or of torch is a cache, as for `cuda.is_available()`.
        rebound = (
            (str(before.get("__name__")).partition(".")[0], name)
            for module, before in self._watched.items()
            for name, value in before.items()
            if _variables(module).get(name) is not value
        )
        return self._settings != settings or any(
            not name.startswith("_") or not (top == "torch" or top in sys.stdlib_module_names)
            for top, name in rebound
        )

    def _end_at(self, thing: object, method: str, tells_trials_apart: Callable[[str], bool]) -> None:
        def hook(thing: object, name: str) -> Any:
            if isinstance(name, str) and tells_trials_apart(name):
                self._note_use()
            return getattr(kind, method)(thing, name)

        self._classes.append((thing, kind := type(thing)))
        thing.__class__ = type(kind.__name__, (kind,), {method: hook})

    def _note_use(self) -> None:
        if self._file and not self._is_in_library:
            self.close()

    def _install(self) -> None:
        """Put the hooks in place or remove them, as needed now. Another's `__import__` is left as it is."""
        is_needed = self._is_in_users_code and bool(self._file or preloading.python_draws)
        if builtins.__import__ in (self._import, self._on_import):
            builtins.__import__ = self._on_import if is_needed and not self._is_in_library else self._import
        while self._classes and not (self._is_in_users_code and self._file):
            thing, kind = self._classes.pop()
            thing.__class__ = kind


def _is_module(thing: object) -> TypeGuard[ModuleType]:
    return issubclass(type(thing), ModuleType)  # `isinstance` would load a lazy object


def _variables(module: object) -> dict[str, Any]:
    """`vars` would load a lazy module."""
    return ModuleType.__getattribute__(module, "__dict__") if _is_module(module) else {}


def _settings() -> object:
    """What an import may read, besides other modules' variables."""
    # Users put None or a mock in `sys.modules`, to keep a library from importing a module.
    modules = sys.modules.copy().items()
    stubs = [name for name, each in modules if not _variables(each).get("__spec__")]
    getters = (getattr(sys.modules.get("torch"), f"get_default_{name}", str) for name in ("dtype", "device"))
    defaults = [get() for get in getters]
    return dict(os.environb), os.stat(".").st_ino, [*sys.path], [*sys.meta_path], stubs, defaults  # noqa: PTH116


def _arguments(words: Sequence[str], note_use: Callable[[], None]) -> list[str]:
    """A list that calls `note_use` when it is read, except for its first item, which names the script."""

    def hooked(method: str) -> Callable[..., Any]:
        def hook(self: list[str], *arguments: Any) -> Any:
            if (method, arguments) != ("__getitem__", (0,)):
                note_use()
            return getattr(list, method)(self, *arguments)

        return hook

    readers = (
        "__getitem__",
        "__iter__",
        "__len__",
        "__contains__",
        "__add__",
        "copy",
        "count",
        "index",
        "pop",
    )
    methods: Mapping[str, Any] = {name: hooked(name) for name in readers}
    kind = type("list", (list,), {**methods, "__reduce_ex__": lambda self, _: (list, ([*self],))})
    arguments: list[str] = kind(words)
    return arguments
