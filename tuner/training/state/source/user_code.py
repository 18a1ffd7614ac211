"""Tells the user's code from libraries, and finds its syntax trees and its running frames."""

import ast
import ctypes
import inspect
import linecache
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from torch import Tensor

from tuner.runtime.imports import libraries

Definition = ast.FunctionDef | ast.Lambda

RUNNER = "tuner.training.process.runner"  # the module that calls the user's function

_installed: set[str] = set()  # the package of the training function, which may lie among the libraries
_libraries: set[str] = set()  # modules that are known not to be the user's


def note_entrypoint(module: str | None) -> None:
    if (package := _package(module)) not in ("tuner", "functools"):
        _installed.add(package)
        if package in _libraries:  # an earlier `run_local` has passed over it
            _libraries.clear()


def is_users(module: str | None) -> bool:
    """Return whether the module of this name is the user's own."""
    return _package(module) in _installed or _lies_outside_libraries(module or "")


def modules() -> list[str]:
    """Return the names of the user's modules that have been imported."""
    found = sorted(filter(is_users, unknown := sys.modules.keys() - _libraries))
    _libraries.update(unknown.difference(found))
    return found


def note_preloaded() -> None:
    """The user's code has not yet been imported. So no fork of this process need look at these modules."""
    _libraries.update(sys.modules.keys() - {"__main__"})


def frames() -> list[FrameType]:
    """Return the user's running frames, the outermost first."""
    found, frame = [], inspect.currentframe()
    while frame is not None and (module := frame.f_globals.get("__name__")) != RUNNER:
        if is_users(module):
            found.append(frame)
        frame = frame.f_back
    return found[::-1]


def variables(frame: FrameType) -> dict[str, Any]:
    """Return a copy of a function's variables."""
    found = dict(own := frame.f_locals)
    # Before Python 3.13, `f_locals` is a copy, which stays with the frame and could keep much memory in use.
    for name in found if type(own) is dict else ():
        if issubclass(type(found[name]), Tensor):
            del own[name]
    return found


def assign(frame: FrameType, name: str, value: Any) -> None:
    frame.f_locals[name] = value
    if sys.version_info < (3, 13):
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))


def is_function(frame: FrameType) -> bool:
    """The variables of any other frame are its module's."""
    return bool(frame.f_code.co_flags & inspect.CO_OPTIMIZED)


def nested(code: CodeType) -> Iterator[CodeType]:
    """Yield the code, and that of the functions inside it."""
    yield code
    for inner in (each for each in code.co_consts if isinstance(each, CodeType)):
        yield from nested(inner)


def definition(code: CodeType) -> Definition | None:
    """Return the function's syntax tree, or None if its source cannot be found."""
    candidates = _definitions(code.co_filename, code.co_name == "<lambda>").get(code.co_firstlineno, [])
    given = list(code.co_varnames[: code.co_argcount])
    named = (each for each in candidates if getattr(each, "name", "<lambda>") == code.co_name)
    return next((d for d in named if [a.arg for a in (*d.args.posonlyargs, *d.args.args)] == given), None)


def inner_statements(node: ast.AST) -> list[ast.AST]:
    blocks = (getattr(node, name, None) for name in ("body", "handlers", "cases", "orelse", "finalbody"))
    return [each for block in blocks if isinstance(block, list) for each in block]


def _package(module: str | None) -> str:
    return str(module).partition(".")[0]


@cache
def _lies_outside_libraries(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or ""
    if not file or file.startswith(libraries.FOLDERS) or "/site-packages/" in file:
        return False
    folders = (Path(folder) for folder in sys.path if file.startswith(f"{folder}/"))
    return not any(file.removeprefix(f"{folder}/") in _files_installed_in(folder) for folder in folders)


@cache
def _files_installed_in(folder: Path) -> set[str]:
    """Libraries may lie in any folder, as after `pip install --target`."""
    records = (path.read_text(errors="replace") for path in folder.glob("*.dist-info/RECORD"))
    return {line.partition(",")[0] for record in records for line in record.splitlines()}


@cache
def _definitions(file: str, of_lambdas: bool) -> dict[int, list[Definition]]:
    """By their first lines. Only lambdas need a search of the expressions, which takes far longer."""
    found: dict[int, list[Definition]] = defaultdict(list)
    nodes: list[Any] = list(_statements(file))
    for node in nodes:
        if isinstance(node, ast.Lambda if of_lambdas else ast.FunctionDef):
            found[(getattr(node, "decorator_list", None) or [node])[0].lineno].append(node)
        nodes += ast.iter_child_nodes(node) if of_lambdas else inner_statements(node)
    return dict(found)


@cache
def _statements(file: str) -> list[ast.stmt]:
    with suppress(SyntaxError), warnings.catch_warnings(action="ignore"):  # the import has shown them
        return ast.parse("".join(linecache.getlines(file))).body
    return []
