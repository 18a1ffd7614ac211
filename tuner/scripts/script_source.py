"""What a script's source tells about it. Paths are relative to the working directory."""

import ast
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

_MAX_FILES = 500


def uses_hydra(entry_file: str | None) -> bool:
    with suppress(OSError):
        return bool(
            re.search(rb"^\s*(import|from) hydra\b", Path(entry_file or "").read_bytes(), re.MULTILINE)
        )
    return False


def may_report(metric: str) -> bool:
    """Return whether the code seems to give the metric as `name=value`, in a dict or to `tuner.report`."""
    paths = islice((path for end in ("py", "sh") for path in Path().rglob(f"*.{end}")), _MAX_FILES)
    return any(_gives(node, metric) for path in paths for node in _nodes_of(path, metric))


def reports_itself(metric: str, entry_file: str | None) -> bool:
    """The same, with fewer false alarms: only for the script's own calls of `print`, `report` and `log`."""
    calls = (
        node
        for node in _nodes_of(Path(entry_file or ""), metric)
        if _called(node) in ("print", "report", "log")
    )
    return any(_gives(node, metric) for call in calls for node in ast.walk(call))


def _nodes_of(path: Path, metric: str) -> Iterable[ast.AST]:
    with suppress(OSError, SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        if metric in (text := path.read_text(errors="replace")):
            return (
                [ast.Constant(text)] if path.suffix == ".sh" else ast.walk(ast.parse(text.lstrip("\ufeff")))
            )
    return ()


def _called(node: ast.AST) -> str | None:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name
    return None


def _gives(node: ast.AST, metric: str) -> bool:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return bool(re.search(rf"(?<![\w./@-]){re.escape(metric)} ?= ?(?:$|[-{{%$\d])", node.value))
    if (name := _called(node)) not in ("print", "report", "info", "log"):
        return False
    inside = list(ast.walk(node))
    keys = [key for each in inside if isinstance(each, ast.Dict) for key in each.keys]
    names = [each.arg for each in inside if isinstance(each, ast.keyword) and name == "report"]
    return metric in [*names, *(key.value for key in keys if isinstance(key, ast.Constant))]
