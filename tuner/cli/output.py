"""The two streams. Users' text is printed as text: never as markup, nor as terminal controls."""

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
    if not _console.is_terminal:  # a pipe has no width to fit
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


def error(problem: TunerError) -> None:
    for message in problem.mistakes if isinstance(problem, SpecError) else [problem]:
        note(f"error: {message}", "red")
