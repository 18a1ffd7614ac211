"""Writes to standard output and standard error.

Users' text is never interpreted as Rich markup or as terminal control codes.
"""

import json
import re
from collections.abc import Iterable
from typing import Any

from rich.console import Console
from rich.text import Text

from tuner.errors import SpecError, TunerError

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_UNWRAPPED_WIDTH = 250

for _console in (out, err):
    if not _console.is_terminal:  # do not wrap tables in a pipe
        _console.width = _UNWRAPPED_WIDTH


def plain(value: object, style: str = "") -> Text:
    return Text(_CONTROLS.sub(lambda found: repr(found[0])[1:-1], str(value)), style)


def say(message: object, style: str = "") -> None:
    out.print(plain(message, style), soft_wrap=True)


def note(message: object, style: str = "") -> None:
    err.print(plain(message, style), soft_wrap=True)


def as_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        note(f"warning: {warning}", "yellow")


def error(failure: TunerError) -> None:
    for message in failure.mistakes if isinstance(failure, SpecError) else [failure]:
        note(f"error: {message}", "red")
