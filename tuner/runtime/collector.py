"""Keeps Python's garbage collector from slowing a process's start."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paused() -> Iterator[None]:
    """For large imports. They make little garbage, and later collections skip the objects that they made."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
