"""A cache between requests, so that a page that refreshes does not read everything again."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Generic, TypeVar

T = TypeVar("T")


class LruCache(Generic[T]):
    """Its entries are updated in place, by one thread at a time. The least recently used are dropped."""

    def __init__(self, make: Callable[[], T], max_size: int) -> None:
        self._entry = lru_cache(max_size)(lambda key: (threading.Lock(), make()))

    @contextmanager
    def entry(self, key: Hashable) -> Iterator[T]:
        lock, value = self._entry(key)
        with lock:
            yield value
