"""What a script's source tells about it. Paths are relative to the working directory."""

import ast
import re
import warnings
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
    pair = re.compile(rf"(?<![\w./@-]){re.escape(metric)} ?= ?(?:$|[-{{%$\d])")
    for path in islice((path for end in ("py", "sh") for path in Path().rglob(f"*.{end}")), _MAX_FILES):
        with suppress(OSError, SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            if metric not in (text := path.read_text(errors="replace")):
                continue
            nodes = (
                [ast.Constant(text)] if path.suffix == ".sh" else ast.walk(ast.parse(text.lstrip("\ufeff")))
            )
            if any(_gives(node, metric, pair) for node in nodes):
                return True
    return False


def _gives(node: ast.AST, metric: str, pair: re.Pattern[str]) -> bool:
    match node:
        case ast.Constant(str(text)):
            return bool(pair.search(text))
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if name in (
            "print",
            "report",
            "info",
            "log",
        ):
            inside = list(ast.walk(node))
            keys = [key for each in inside if isinstance(each, ast.Dict) for key in each.keys]
            names = [each.arg for each in inside if isinstance(each, ast.keyword) and name == "report"]
            return metric in [*names, *(key.value for key in keys if isinstance(key, ast.Constant))]
    return False
