"""A trial process's connection to its worker, which carries events out and commands in."""

import shutil
import struct
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from mmap import mmap
from multiprocessing.connection import Connection
from typing import BinaryIO, Protocol, TypeVar

from tuner.artifacts import outages
from tuner.artifacts.atomic import write_atomically
from tuner.artifacts.backends import Folder
from tuner.artifacts.layout import FILES
from tuner.errors import TrainingError
from tuner.runtime import protocol, termination
from tuner.runtime.launch import Launch
from tuner.runtime.masking import Masker
from tuner.runtime.protocol import Blocked, Command, Event, OtherTrials, Stored, Verdict
from tuner.suggesting.frozen_trials import StoredTrial
from tuner.workspace import keeping

# The count of completed steps is kept in shared memory. Writing it costs nothing, and the worker can
# read it at any time.
STEP_COUNTER = struct.Struct("q")

_MAX_NAME_BYTES = 200
_CHECK_SIGNALS_SECONDS = 0.1

_Answer = TypeVar("_Answer")
_RESULTS = protocol.Reported | protocol.Summarized | protocol.AtRung | protocol.Saved | Stored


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
        """Wait for a rung's verdict. Other commands that arrive meanwhile are kept for `command`."""

    def other_trials(self) -> list[StoredTrial]:
        """Ask for those of the trial's study, and wait for them in the same way."""

    def file(self, name: str, checksum: int | None = None) -> AbstractContextManager[BinaryIO]:
        """Open a file that is to be kept with the trial. Without `checksum`, its bytes give one."""

    def write_to_storage(self, write: Callable[[], None]) -> None:
        """Call `write`, and repeat it for as long as a storage outage makes it fail."""


class PipeChannel:
    def __init__(self, connection: Connection, counter: mmap, launch: Launch) -> None:
        job = launch.job
        assert job.folder is not None
        self._folder = job.folder
        self._storage = job.storage and Folder(job.storage)
        self._is_resumable, self._secrets = job.is_resumable, launch.secrets
        self._connection = connection
        self._counter = counter
        self._deferred: deque[Command] = deque()
        self._sending = threading.Lock()  # checkpoints are written, and announced, by another thread

    def send(self, event: Event) -> None:
        """After a signal, code may cut its work short, as Lightning does. Its results would then be wrong."""
        if isinstance(event, _RESULTS) and not self._is_resumable and termination.was_signalled():
            return
        with self._sending:
            self._connection.send(event)

    def set_step(self, steps: int) -> None:
        STEP_COUNTER.pack_into(self._counter, 0, steps)

    def command(self, *, wait: bool) -> Command | None:
        if self._deferred:
            return self._deferred.popleft()
        return self._connection.recv() if wait or self._connection.poll() else None

    def verdict(self) -> Verdict:
        # After a signal, a resumable trial goes on, to save its checkpoint.
        return self._await(Verdict) or Verdict(pruned=not self._is_resumable)

    def other_trials(self) -> list[StoredTrial]:
        self.send(protocol.AsksForTrials())
        return (self._await(OtherTrials) or OtherTrials([])).trials

    @contextmanager
    def file(self, name: str, checksum: int | None = None) -> Iterator[BinaryIO]:
        masker = Masker(self._secrets.values())
        path = self._folder / FILES / (name := masker.text(name))
        shutil.rmtree(path, ignore_errors=True)  # it has left a folder of this name before a pause
        with write_atomically(path) as file:
            yield file
        masker.file(path)
        self.send(Stored(name, path.stat().st_size, keeping.checksum(path) if checksum is None else checksum))

    def write_to_storage(self, write: Callable[[], None]) -> None:
        storage = self._storage
        outages.wait_out(
            (lambda: storage.if_mounted(write)) if storage else write,
            lambda: storage.diagnose() if storage else None,
            lambda reason: self.send(Blocked(reason)),
        )

    def _await(self, kind: type[_Answer]) -> _Answer | None:
        """None once the process has been signalled."""
        while not termination.was_signalled():
            if self._connection.poll(_CHECK_SIGNALS_SECONDS):
                if isinstance(command := self._connection.recv(), kind):
                    return command
                self._deferred.append(command)
        return None
