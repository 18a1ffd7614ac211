"""Calls into the C library that Python lacks."""

import ctypes
import os
from functools import cache


def call(function: str, *arguments: object) -> int:
    """Raises OSError if the function returns -1."""
    widened = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    if (result := getattr(_libc(), function)(*widened)) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)
