"""Writes to standard output and standard error.

Users' text is never interpreted as Rich markup or as terminal control codes.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from warnings import catch_warnings

from rich.console import Console
from rich.text import Text

from tuner.errors import Mistake, SpecError, TunerError

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_UNWRAPPED_WIDTH = 250
# Messages about a sweep file are also shown on the page, so they name no flag themselves.
_FLAGS = {
    ("run_cap", "is required"): "--run-cap N",
    ("entrypoint", "the file names nothing"): "--program train.py",
    ("program", "is required"): "--program train.py",
    ("program", "is outside"): "--code ROOT",
    ("entrypoint", "is outside"): "--code ROOT",
}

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


@contextmanager
def warnings_shown() -> Iterator[None]:
    """Show the SDK's warnings as the command's own."""
    with catch_warnings(record=True, action="always", category=UserWarning) as caught:
        try:
            yield
        finally:
            warn(str(each.message) for each in caught if each.category is UserWarning)


def error(failure: TunerError) -> None:
    for message in map(_with_flag, failure.mistakes) if isinstance(failure, SpecError) else [str(failure)]:
        note(f"error: {message}", "red")


def _with_flag(mistake: Mistake) -> str:
    for (key, start), flag in _FLAGS.items():
        if mistake.key == key and mistake.message.startswith(start):
            return f"{mistake} (on the command line: {flag})"
    return str(mistake)
