"""Turns a function, such as one from a notebook's cell, into the files of a sweep's code."""

import inspect
import io
import linecache
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from tuner.artifacts import selection
from tuner.errors import Mistake, SpecError

FILE = "sweep_function.py"

_DATA = "sweep_function.pickle"
_OUR_PACKAGES = ("tuner", "tuner_api", "tuner_workloads")
_MODULE = '''\
"""Written by Elastic Tuner. The function is pickled in {data}."""

from tuner.runtime import pickled_function
{imports}
{name} = pickled_function.load(__file__, {data!r}, {python!r})
'''


def python_version() -> str:
    return "{}.{}".format(*sys.version_info)


def name_of(function: Callable[..., Any]) -> str:
    name = getattr(getattr(function, "func", function), "__name__", "")
    return name if name.isidentifier() else "function"


def files_for(function: Callable[..., Any], also_imports: Iterable[str] = ()) -> dict[str, bytes]:
    """Return a module that defines the function, its pickle, and the user's modules that it refers to."""
    buffer = io.BytesIO()
    pickler = _Pickler(buffer)
    pickler.modules.update(also_imports)
    try:
        pickler.dump(function)
        pickler.dump((dict(pickler.of_main), dict(pickler.sources)))
    except Exception as error:
        name = _unpicklable_variable(function, set())
        what = f"refers to `{name}`, which" if name else "or something that it refers to"
        message = f"the function {what} cannot be pickled ({error}). Create that inside the function"
        raise SpecError([Mistake("entrypoint", message)]) from error
    # The imports come first, so that a sweep's trials make them only once.
    libraries = [name for name in sys.modules.copy() if name in pickler.modules and not _is_own(name)]
    imports = "".join(f"import {name}\n" for name in libraries if _is_importable(name))
    text = _MODULE.format(data=_DATA, imports=imports, name=name_of(function), python=python_version())
    return dict(_own_files(pickler.modules)) | {FILE: text.encode(), _DATA: buffer.getvalue()}


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()
        self.of_main: dict[str, Any] = {}  # so that the trial can pickle their instances, as in a checkpoint
        self.sources: dict[str, list[str]] = {}  # for tracebacks, and for the analysis of the loop

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, ModuleType):
            self.modules.add(thing.__name__)
        elif isinstance(thing, type | FunctionType):
            self.modules.add(thing.__module__)
            if thing.__module__ == "__main__" and thing.__qualname__.isidentifier():
                self.of_main[thing.__qualname__] = thing
        elif isinstance(thing, CodeType):
            self.sources[thing.co_filename] = linecache.getlines(thing.co_filename)
            self.modules.update(thing.co_names & sys.modules.keys() & _imported_by(thing))
        return super().reducer_override(thing)


def _imported_by(code: CodeType) -> set[str]:
    import dis

    return {each.argval for each in dis.get_instructions(code) if each.opname == "IMPORT_NAME"}


def _unpicklable_variable(function: Any, seen: set[int]) -> str | None:
    if not inspect.isfunction(function) or id(function) in seen:
        return None
    seen.add(id(function))
    found = inspect.getclosurevars(function)
    for name, value in {**found.globals, **found.nonlocals}.items():
        try:
            cloudpickle.dumps(value)
        except Exception:
            if id(value) not in seen:
                return _unpicklable_variable(value, seen) or name
    return None


def _is_importable(name: str) -> bool:
    return name != "__main__" and getattr(sys.modules[name], "__spec__", None) is not None


def _file_of(name: str) -> Path | None:
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return Path(file) if isinstance(file, str) and file.endswith(".py") else None


def _is_own(name: str) -> bool:
    if name.partition(".")[0] in ("__main__", "__mp_main__", *_OUR_PACKAGES) or not (file := _file_of(name)):
        return False
    is_installed = {"site-packages", "dist-packages"} & {*file.parts}
    return not is_installed and not file.is_relative_to(sysconfig.get_path("stdlib"))


def _own_files(modules: set[str]) -> Iterator[tuple[str, bytes]]:
    """The workers lack the user's own modules. One may import any other that is loaded, so all of them go."""
    if not any(map(_is_own, modules)):
        return
    for name in filter(_is_own, sys.modules.copy()):
        file, top = _file_of(name), name.partition(".")[0]
        assert file is not None
        if name == top and file.name == "__init__.py":
            for path in selection.files_without_data(file.parent, ()):
                yield f"{top}/{path.relative_to(file.parent).as_posix()}", path.read_bytes()
        elif (name == top or not _file_of(top)) and file.is_file():
            end = "/__init__.py" if file.name == "__init__.py" else ".py"
            yield name.replace(".", "/") + end, file.read_bytes()
