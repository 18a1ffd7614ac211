"""A trial process's line to whatever directs it."""

import struct
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from mmap import mmap
from multiprocessing.connection import Connection
from pathlib import Path
from typing import BinaryIO, Protocol

from tuner.artifacts.atomic import write_atomically
from tuner.artifacts.layout import FILES
from tuner.runtime.protocol import Command, Event, Stored, Verdict

# The count of completed steps lies in shared memory: free to write, and never stale in a long step.
STEP_COUNTER = struct.Struct("q")


class Channel(Protocol):
    def send(self, event: Event) -> None: ...

    def set_step(self, steps: int) -> None: ...

    def command(self, *, wait: bool) -> Command | None: ...

    def verdict(self) -> Verdict: ...

    def file(self, name: str) -> AbstractContextManager[BinaryIO]:
        """A file to be kept with the trial."""


class PipeChannel:
    def __init__(self, connection: Connection, counter: mmap, folder: Path) -> None:
        self._folder = folder
        self._connection = connection
        self._counter = counter
        self._deferred: deque[Command] = deque()

    def send(self, event: Event) -> None:
        self._connection.send(event)

    def set_step(self, steps: int) -> None:
        STEP_COUNTER.pack_into(self._counter, 0, steps)

    def command(self, *, wait: bool) -> Command | None:
        if self._deferred:
            return self._deferred.popleft()
        return self._connection.recv() if wait or self._connection.poll() else None

    def verdict(self) -> Verdict:
        while not isinstance(order := self._connection.recv(), Verdict):
            self._deferred.append(order)
        return order

    @contextmanager
    def file(self, name: str) -> Iterator[BinaryIO]:
        path = self._folder / FILES / name
        with write_atomically(path) as file:
            yield file
        self.send(Stored(name, path.stat().st_size))
