"""Tells the libraries that a program imports from its own modules."""

import ast
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tuner.runtime.launch import Import, Program

FOLDERS = (
    f"{Path(__file__).parents[2]}/",
    "<frozen",
    *(f"{folder}/" for folder in (sysconfig.get_path("stdlib"), *site.getsitepackages())),
)


def own_package(program: Program) -> str | None:
    """That of an entrypoint such as `package.module:train`, which may be installed among the libraries."""
    return None if program.entry_file else program.entrypoint.partition(":")[0].partition(".")[0]


def is_library(name: str, program: Program) -> bool:
    """False for a module that is not installed."""
    if (top := name.partition(".")[0]) in ("__main__", own_package(program)):
        return False
    spec = (
        getattr(sys.modules[top], "__spec__", None) if top in sys.modules else importlib.util.find_spec(top)
    )
    places = spec and ([spec.origin] if spec.origin else spec.submodule_search_locations)
    own = (f"{program.code}/", f"{program.code.resolve()}/")
    return bool(places) and not any(p.startswith(own) and not p.startswith(FOLDERS) for p in places or ())


def at_top(program: Program) -> Iterator[Import]:
    """Those with which the program's file begins. They need no trial to show that they come first."""
    body = []
    with suppress(OSError, SyntaxError, ValueError):  # the trial reports its own errors
        body = ast.parse((program.code / (program.entry_file or "")).read_bytes()).body
    for statement in body:
        match statement:
            case ast.Expr(ast.Constant()):
                found = []
            case ast.Import(names):
                found = [Import(each.name) for each in names]
            case ast.ImportFrom(str(module), names, 0):
                found = [Import(module, tuple(each.name for each in names))]
            case _:
                return
        for each in found:
            if not is_library(each.module, program):
                return
            yield each
