"""Replaces a library's methods, for good on a class or for a while on one object."""

import functools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_MARK = "_is_connected_to_tuner"


def around(kind: type, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` is given the original function, and then its arguments. A second call does nothing."""
    original = getattr(kind, name)
    if getattr(original, _MARK, False):
        return

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(call, _MARK, True)
    setattr(kind, name, call)


@contextmanager
def replaced(obj: object, **attributes: Any) -> Iterator[None]:
    own = vars(obj)
    before = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes.keys() - before.keys():
            own.pop(name, None)
        own.update(before)


def is_within(version: str, oldest: str, newest: str) -> bool:
    """Only the major and minor numbers count."""
    given, low, high = ([*map(int, re.findall(r"\d+", each)[:2])] for each in (version, oldest, newest))
    return low <= given <= high
