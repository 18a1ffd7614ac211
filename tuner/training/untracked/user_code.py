"""Tells the user's code from libraries, and finds its syntax trees and its running frames."""

import ast
import inspect
import linecache
import site
import sys
import sysconfig
import warnings
from collections import defaultdict
from functools import cache
from pathlib import Path
from types import CodeType, FrameType

Definition = ast.FunctionDef | ast.Lambda

_OWN_FOLDER = f"{Path(__file__).parents[2]}/"
_LIBRARY_FOLDERS = (
    _OWN_FOLDER,
    "<frozen",
    *(f"{folder}/" for folder in (sysconfig.get_path("stdlib"), *site.getsitepackages())),
)
_installed: set[str] = set()  # the package of the training function, which may lie among the libraries


class Unreadable(Exception):
    """The loop's code cannot be analysed. The message says why."""


def note_entrypoint(module: str | None) -> None:
    if (package := _package(module)) not in ("tuner", "functools"):
        _installed.add(package)


def is_users(module: str | None) -> bool:
    """Return whether the module of this name is the user's own."""
    return _package(module) in _installed or _lies_outside_libraries(module or "")


def frames() -> list[FrameType]:
    """Return the user's frames that are running the step loop, the innermost first."""
    found, frame = [], inspect.currentframe()
    while (
        frame is not None and (module := frame.f_globals.get("__name__")) != "tuner.training.process.runner"
    ):
        if is_users(module):
            found.append(frame)
        frame = frame.f_back
    return found


def definition(code: CodeType) -> Definition | None:
    """Return the function's syntax tree, or None if its source cannot be found."""
    count = code.co_argcount
    candidates = _definitions(code.co_filename).get((code.co_name, code.co_firstlineno), [])
    return next((d for d in candidates if parameters(d) == list(code.co_varnames[:count])), None)


def parameters(function: Definition) -> list[str]:
    """Return the names of the parameters that can be given by position."""
    return [each.arg for each in (*function.args.posonlyargs, *function.args.args)]


def local_names(node: ast.AST) -> set[str]:
    names, declared = set(), set()
    for each in ast.walk(node):
        match each:
            case ast.Name(name, ast.Store()) | ast.arg(name):
                names.add(name)
            case ast.Global(outer) | ast.Nonlocal(outer):
                declared.update(outer)
    return names - declared


def _package(module: str | None) -> str:
    return str(module).partition(".")[0]


@cache
def _lies_outside_libraries(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or ""
    if not file or file.startswith(_LIBRARY_FOLDERS) or "/site-packages/" in file:
        return False
    folders = (Path(folder) for folder in sys.path if file.startswith(f"{folder}/"))
    return not any(file.removeprefix(f"{folder}/") in _files_installed_in(folder) for folder in folders)


@cache
def _files_installed_in(folder: Path) -> set[str]:
    """Libraries may lie in any folder, as after `pip install --target`."""
    records = (path.read_text(errors="replace") for path in folder.glob("*.dist-info/RECORD"))
    return {line.partition(",")[0] for record in records for line in record.splitlines()}


@cache
def _definitions(file: str) -> dict[tuple[str, int], list[Definition]]:
    with warnings.catch_warnings(action="ignore"):  # the import has shown them already
        tree = ast.parse("".join(linecache.getlines(file)))
    found: dict[tuple[str, int], list[Definition]] = defaultdict(list)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            found[node.name, first_line].append(node)
        elif isinstance(node, ast.Lambda):
            found["<lambda>", node.lineno].append(node)
    return dict(found)
