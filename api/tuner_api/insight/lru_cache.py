"""A cache between requests, so that a page that refreshes does not read everything again."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

T = TypeVar("T")


class LruCache(Generic[T]):
    """Its entries are updated in place, by one thread at a time. The least recently used are dropped."""

    def __init__(self, make: Callable[[], T], max_size: int) -> None:
        self._make = make
        self._max_size = max_size
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[threading.Lock, T]] = OrderedDict()

    @contextmanager
    def entry(self, key: Hashable) -> Iterator[T]:
        with self._lock:
            if key not in self._entries:
                self._entries[key] = threading.Lock(), self._make()
            self._entries.move_to_end(key)
            lock, value = self._entries[key]
            if len(self._entries) > self._max_size:
                self._entries.popitem(last=False)
        with lock:
            yield value
