"""Finds the metrics in a line that a script has printed."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from tuner.metrics import Metrics
from tuner.runtime.reports import MAX_METRICS, MAX_NAME_LENGTH

_NAME = r"[^\W\d][\w./@-]*"
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
_WRAPPER = r"(?:tensor|np\.float\d+)\("  # as an f-string's {loss=} shows one
_END = r"[.:]?(?:[\s;|)\]]|,(?!\d)|$)"
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class LineReader:
    """The sweep's own metric is found whatever its name holds, spaces included."""

    def __init__(self, metric: str | None) -> None:
        names = f"{re.escape(metric)}|{_NAME}" if metric else _NAME
        # Not --lr=0.1, nor epoch=1/10, took=3s, size=1,024 or version=1.2.3.
        self._pair = re.compile(
            rf"(?<![^\s,;:|(\[])({names}) ?= ?(?:{_WRAPPER})?((?i:{_NUMBER}))%?(?={_END})"
        )

    def metrics(self, line: str) -> Metrics:
        # Of a progress bar that rewrites its line, only the last state counts.
        line = _COLOURS.sub("", line).rstrip().rpartition("\r")[2].strip()
        if line.startswith("{"):
            found = _numbers(_mapping(line), "")
        elif line.startswith("Namespace("):  # argparse's, which are parameters
            return {}
        else:
            found = ((name, float(number)) for name, number in self._pair.findall(line))
        usable = (
            (name, value) for name, value in found if name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH
        )
        return dict(islice(usable, MAX_METRICS))


def _mapping(line: str) -> Any:
    """JSON, or a printed dict."""
    for read in (json.loads, ast.literal_eval):
        with (
            suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            return read(line)
    return None


def _numbers(mapping: Any, prefix: str) -> Iterator[tuple[str, float]]:
    for key, value in mapping.items() if isinstance(mapping, dict) else ():
        if type(value) is float or (type(value) is int and abs(value) < 1e308):
            yield f"{prefix}{key}", value
        else:
            yield from _numbers(value, f"{prefix}{key}.")
