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
_WRAPPER = r"(?:tensor|np\.float\d+)\("  # as printed by f"{loss=}"
_END = r"[.:]?(?:[\s;|)\]]|,(?!\d)|$)"
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class MetricParser:
    """Parses `name=value` pairs, JSON objects and printed dicts.

    The sweep's own metric is recognized whatever characters its name has, including spaces.
    """

    def __init__(self, metric: str | None) -> None:
        names = f"{re.escape(metric)}|{_NAME}" if metric else _NAME
        # The pattern does not match --lr=0.1, epoch=1/10, took=3s, size=1,024 or version=1.2.3.
        self._pair = re.compile(
            rf"(?<![^\s,;:|(\[])({names}) ?= ?(?:{_WRAPPER})?((?i:{_NUMBER}))%?(?={_END})"
        )

    def metrics(self, line: str) -> Metrics:
        # A progress bar rewrites its line with carriage returns. Only the last version counts.
        line = _COLOURS.sub("", line).rstrip().rpartition("\r")[2].strip()
        if line.startswith("{"):
            found = _flatten_numbers(_parse_mapping(line), "")
        elif line.startswith("Namespace("):  # printed argparse arguments are not metrics
            return {}
        else:
            found = ((name, float(number)) for name, number in self._pair.findall(line))
        usable = (
            (name, value) for name, value in found if name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH
        )
        return dict(islice(usable, MAX_METRICS))


def _parse_mapping(line: str) -> Any:
    """Parse the line as JSON or as a Python literal. Return None if it is neither."""
    for read in (json.loads, ast.literal_eval):
        with (
            suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            return read(line)
    return None


def _flatten_numbers(mapping: Any, prefix: str) -> Iterator[tuple[str, float]]:
    for key, value in mapping.items() if isinstance(mapping, dict) else ():
        if type(value) is float or (type(value) is int and abs(value) < 1e308):
            yield f"{prefix}{key}", value
        else:
            yield from _flatten_numbers(value, f"{prefix}{key}.")
