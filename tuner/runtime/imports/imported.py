"""Tells the service which modules a trial has imported."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tuner.runtime.protocol import Imported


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
    return frozenset(name for name in sys.modules.copy() if "." not in name) - sys.stdlib_module_names
