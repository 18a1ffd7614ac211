"""Tells the settings that a script prints as it starts, one `name = value` on a line, from its metrics.

Such lines wait until the script gives any other metric. They are settings if one repeats a trial's parameter.
"""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from tuner.metrics import Metrics

_ASSIGNMENT = re.compile(r"(?:[^=]*[\s.])?(?P<name>[^\s.=]+) = (?P<value>[^=#]*)(?:#.*)?")
_MAX_LINES = 500
_MAX_REPEATS = 2  # a default, and the value that replaces it


class _Line(NamedTuple):
    metrics: Metrics
    is_echo: bool  # of a parameter
    follows_assignment: bool


class EchoedSettings:
    """`stated` are the names that the sweep needs, which are never settings."""

    def __init__(self, params: Mapping[str, Any], stated: Collection[str]) -> None:
        self._params, self._stated = dict(_flat(params)), stated
        self._lines: list[_Line] | None = []  # None once the start is over
        self._follows_assignment = False

    def note_other_line(self, line: str) -> None:
        self._follows_assignment &= line.lstrip().startswith("#") or not line.strip()

    def holds(self, line: str, metrics: Metrics) -> bool:
        """Return whether the line is kept for `release`."""
        if self._lines is None:
            return False
        found = _ASSIGNMENT.fullmatch(line[-1000:])
        follows, self._follows_assignment = self._follows_assignment, bool(found)
        if not found:
            return False
        repeats = sum(each.metrics.keys() == metrics.keys() for each in self._lines) if metrics else 0
        if (
            metrics.keys().isdisjoint(self._stated)
            and repeats < _MAX_REPEATS
            and len(self._lines) < _MAX_LINES
        ):
            self._lines.append(_Line(metrics, self._is_echo(found["name"], found["value"], metrics), follows))
            return True
        if follows:  # the block ends in a result, so the lines before that may be results too
            self._lines = [each._replace(follows_assignment=False) for each in self._lines]
        return False

    def release(self) -> list[Metrics]:
        """End the start, and return what the lines that were no settings hold."""
        lines, self._lines = self._lines or [], None
        end = max((index + 1 for index, each in enumerate(lines) if each.is_echo), default=0)
        while 0 < end < len(lines) and lines[end].follows_assignment:
            end += 1
        return [each.metrics for each in lines[end:]]

    def _is_echo(self, name: str, text: str, metrics: Metrics) -> bool:
        if type(given := self._params.get(name)) in (int, float):
            return any(math.isclose(given or 0, value, rel_tol=0.01) for value in metrics.values())
        return name in self._params and text.strip().strip("'\"") == str(given)


def _flat(params: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in params.items():
        yield from _flat(value) if isinstance(value, Mapping) else [(name.rpartition(".")[2], value)]
