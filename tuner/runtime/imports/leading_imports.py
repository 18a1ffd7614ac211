"""Finds the third-party imports that a program makes before it does anything else.

Only those can be made ahead of time without changing the program's behaviour. A later import may depend on
what the user's code did first, such as setting an environment variable. The user's own modules are read here,
and never run.
"""

import ast
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

# Functions that a module often calls to define its constants. None changes what a later import does.
_HARMLESS_CALLS = {
    *("getLogger", "TypeVar", "NewType", "namedtuple", "compile", "device", "field", "auto"),
    *("Path", "resolve", "absolute", "expanduser", "join", "dirname", "abspath", "realpath", "getenv", "get"),
    *("int", "float", "str", "len", "range", "list", "tuple", "dict", "set", "frozenset"),
}
_NEVER_TRUE = ("TYPE_CHECKING", "typing.TYPE_CHECKING")
_IS_MAIN = "__name__ == '__main__'"

Import = ast.Import | ast.ImportFrom


class _End(Exception):
    """The next statement may affect later imports."""


class _Absent(_End):
    """The next import names a package that is not installed."""


class LeadingImports:
    """Reads lazily: make each import before asking for the next, because it may change the import path."""

    def __init__(self, code: Path, own_package: str | None = None) -> None:
        """A module is the user's own if it lies under `code`, or in `own_package`."""
        self._code, self._own_package = code, own_package
        self._read: set[Path] = set()
        self.is_in_function = False  # whether the latest import is made only once the function is called

    def of_file(self, path: Path, function: str | None = None) -> Iterator[Import]:
        """Without `function`, the file is a script. With it, go on into that function after the file."""
        yield from _until_the_end(self._file(path, "", function, is_main=not function))

    def of_module(self, name: str, function: str) -> Iterator[Import]:
        yield from _until_the_end(self._own_module(name, function=function))

    def _file(
        self, path: Path, package: str, function: str | None = None, is_main: bool = False
    ) -> Iterator[Import]:
        if path in self._read:
            return
        self._read.add(path)
        body = ast.parse(path.read_bytes()).body
        yield from self._statements(body, package, is_main)
        for node in body:
            if isinstance(node, ast.FunctionDef) and node.name == function and not node.decorator_list:
                self.is_in_function = True
                yield from self._statements(node.body, package)

    def _statements(self, body: Sequence[ast.stmt], package: str, is_main: bool = False) -> Iterator[Import]:
        for node in body:
            match node:
                case ast.Import(names):
                    for alias in names:
                        yield from self._import(ast.Import([alias]), alias.name, [])
                case ast.ImportFrom(module, names, level):
                    name = importlib.util.resolve_name("." * level + (module or ""), package)
                    yield from self._import(ast.ImportFrom(name, names, 0), name, [a.name for a in names])
                case ast.Try(tried, [handler], orelse, []):
                    try:
                        yield from self._statements([*tried, *orelse], package)
                    except _Absent:
                        yield from self._statements(handler.body, package)
                case ast.If(test, _, []) if ast.unparse(test) in _NEVER_TRUE:
                    pass
                case ast.If(test, inside, []) if ast.unparse(test) == _IS_MAIN:
                    yield from self._statements(inside if is_main else [], package)
                case _ if not _is_harmless(node):
                    raise _End

    def _import(self, statement: Import, name: str, members: Sequence[str]) -> Iterator[Import]:
        if self._is_own(name.partition(".")[0]):
            yield from self._own_module(name, members)
        elif name != "__future__":
            yield statement

    def _is_own(self, top: str) -> bool:
        if top in sys.modules:
            return False
        if (spec := importlib.util.find_spec(top)) is None:
            raise _Absent
        places = [spec.origin] if spec.origin else spec.submodule_search_locations or ()
        return top == self._own_package or any(Path(place).is_relative_to(self._code) for place in places)

    def _own_module(
        self, name: str, members: Sequence[str] = (), function: str | None = None
    ) -> Iterator[Import]:
        """Read the module's packages, then the module, then those of `members` that are its submodules."""
        top, *parts = name.split(".")
        if (spec := importlib.util.find_spec(top)) is None:
            raise _Absent
        folders = spec.submodule_search_locations
        path, package = Path(next(iter(folders))) if folders else Path(spec.origin or "").with_suffix(""), ""
        for index, part in enumerate([top, *parts]):
            path = path / part if index else path
            inside = function if index == len(parts) else None
            if (path / "__init__.py").exists():
                package = ".".join([top, *parts[:index]])
                yield from self._file(path / "__init__.py", package, inside)
            elif path.with_suffix(".py").exists():
                yield from self._file(path.with_suffix(".py"), ".".join([top, *parts][:index]), inside)
            elif not path.is_dir():
                raise _End  # it is missing or compiled
        for member in members:
            if (path / member).is_dir() or (path / f"{member}.py").exists():
                yield from self._own_module(f"{name}.{member}")


def _until_the_end(imports: Iterator[Import]) -> Iterator[Import]:
    try:
        yield from imports
    except (_End, SyntaxError, ImportError, OSError, ValueError):  # the trial reports its own errors
        return


def _is_harmless(node: ast.stmt) -> bool:
    match node:
        case ast.Pass() | ast.Expr(ast.Constant()):
            return True
        case ast.FunctionDef(args=arguments) | ast.AsyncFunctionDef(args=arguments):
            return all(map(_is_harmless_part, ast.walk(arguments)))
        case ast.ClassDef(body=body):
            return all(map(_is_harmless, body))
        case ast.Assign() | ast.AnnAssign():
            return all(map(_is_harmless_part, ast.walk(node)))
    return False


def _is_harmless_part(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return ast.unparse(node.func).rpartition(".")[2] in _HARMLESS_CALLS
    return not (isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store))
