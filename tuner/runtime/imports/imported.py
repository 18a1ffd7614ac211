"""Tells the service which modules a trial has imported."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from tuner.runtime.protocol import Imported

_preloaded: frozenset[str] = frozenset()
_last_preloaded = ""


def note_preloaded() -> None:
    """Forks of this process then look only at later modules. Looking at one would copy its page."""
    global _preloaded, _last_preloaded
    _preloaded, _last_preloaded = _top_level(), next(reversed(sys.modules))


@contextmanager
def announced(send: Callable[[Imported], None]) -> Iterator[None]:
    """Before the block, since a cancelled trial never leaves it, and again if it has imported more."""
    pid = os.getpid()
    send(Imported(before := _top_level(), tuple(map(str, sys.path))))
    try:
        yield
    finally:
        if os.getpid() == pid and (more := _top_level() - before):
            send(Imported(more, tuple(map(str, sys.path))))


def by_script(file: Path) -> Imported:
    """From the lines that `tuner_hooks` has written in each of the script's Pythons."""
    lines = []
    with suppress(FileNotFoundError):
        lines = os.fsdecode(file.read_bytes()).splitlines()
    path = tuple(dict.fromkeys(line for line in lines if line.startswith("/")))
    return Imported(frozenset(lines).difference(path, sys.stdlib_module_names), path)


def _top_level() -> frozenset[str]:
    later = list(takewhile(_last_preloaded.__ne__, reversed(sys.modules)))  # no other thread runs meanwhile
    return _preloaded | {name for name in later if "." not in name} - sys.stdlib_module_names
