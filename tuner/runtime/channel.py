"""A trial process's connection to its worker, which carries events out and commands in."""

import hashlib
import shutil
import struct
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from mmap import mmap
from multiprocessing.connection import Connection
from pathlib import Path
from typing import BinaryIO, Protocol

from tuner.artifacts import outages
from tuner.artifacts.atomic import write_atomically
from tuner.artifacts.backends import Folder
from tuner.artifacts.layout import FILES
from tuner.errors import TrainingError
from tuner.runtime.protocol import Blocked, Command, Event, Job, Stored, Verdict

# The count of completed steps is kept in shared memory. Writing it costs nothing, and the worker can
# read it at any time.
STEP_COUNTER = struct.Struct("q")

_MAX_NAME_BYTES = 200


def check_file_name(name: object) -> None:
    plain = isinstance(name, str) and name.isprintable() and name.strip(".") and not {"/", "\\"} & set(name)
    if not plain or len(str(name).encode()) > _MAX_NAME_BYTES:
        raise TrainingError(f"a file to keep needs a plain file name, such as 'model.pt', not {name!r}")


class Channel(Protocol):
    def send(self, event: Event) -> None: ...

    def set_step(self, steps: int) -> None:
        """Publish the count of completed steps."""

    def command(self, *, wait: bool) -> Command | None:
        """The next command. Without `wait`, None if none has arrived."""

    def verdict(self) -> Verdict:
        """Wait for the pruner's verdict. Other commands that arrive meanwhile are kept for `command`."""

    def file(self, name: str, checksum: int | None = None) -> AbstractContextManager[BinaryIO]:
        """Open a file that is to be kept with the trial. Without `checksum`, its bytes give one."""

    def write_to_storage(self, write: Callable[[], None]) -> None:
        """Call `write`, and repeat it for as long as a storage outage makes it fail."""


class PipeChannel:
    def __init__(self, connection: Connection, counter: mmap, job: Job) -> None:
        assert job.folder is not None
        self._folder = job.folder
        self._storage = job.storage and Folder(job.storage)
        self._connection = connection
        self._counter = counter
        self._deferred: deque[Command] = deque()
        self._sending = threading.Lock()  # checkpoints are written, and announced, by another thread

    def send(self, event: Event) -> None:
        with self._sending:
            self._connection.send(event)

    def set_step(self, steps: int) -> None:
        STEP_COUNTER.pack_into(self._counter, 0, steps)

    def command(self, *, wait: bool) -> Command | None:
        if self._deferred:
            return self._deferred.popleft()
        return self._connection.recv() if wait or self._connection.poll() else None

    def verdict(self) -> Verdict:
        while not isinstance(command := self._connection.recv(), Verdict):
            self._deferred.append(command)
        return command

    @contextmanager
    def file(self, name: str, checksum: int | None = None) -> Iterator[BinaryIO]:
        path = self._folder / FILES / name
        with write_atomically(path) as file:
            yield file
        if checksum is None:
            with path.open("rb") as written:
                checksum = int.from_bytes(hashlib.file_digest(written, "sha256").digest()[:4])
        self.send(Stored(name, path.stat().st_size, checksum))

    def move_in(self, path: Path, name: str, *, as_copy: bool = False) -> None:
        """Keep a file that lies in the storage already. Its name may have folders."""
        kept = self._folder / FILES / name
        kept.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copy2 if as_copy else shutil.move)(path, kept)
        self.send(Stored(name, kept.stat().st_size))

    def write_to_storage(self, write: Callable[[], None]) -> None:
        storage = self._storage
        outages.wait_out(
            (lambda: storage.if_mounted(write)) if storage else write,
            lambda: storage.diagnose() if storage else None,
            lambda reason: self.send(Blocked(reason)),
        )
