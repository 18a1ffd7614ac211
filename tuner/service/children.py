"""The API's process and the engine's, each started again when it dies."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

from tuner import slurm
from tuner.artifacts import private
from tuner.resources import Resources
from tuner.runtime import processes, stop_signals
from tuner.runtime.machine_memory import MachineMemory
from tuner.settings import ServiceOptions, Settings

if TYPE_CHECKING:
    from tuner.db.database import Database

_STOP_SECONDS = 40
_API_STARTS_IN_SECONDS = 20
# Ray's sockets lie about 70 characters deep in the scratch folder, and a socket's path holds 107.
_LONGEST_TEMP_PATH = 20


class Child(ABC):
    name: str

    def __init__(self, settings: Settings, output: IO[bytes] | None) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self._settings = settings
        self._output = output
        self._environment = os.environ | {
            "TUNER_HOME": str(settings.home),
            "TUNER_STORAGE": str(settings.storage_root),
        }

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def had_started(self) -> bool:
        """Whether the process, which has ended, had finished starting up."""

    def stop(self) -> None:
        if self.process:
            self.process.send_signal(stop_signals.for_children())
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_STOP_SECONDS)

    def _run(self, module: Sequence[str], keep: Sequence[int] = (), stdin: int = subprocess.DEVNULL) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", *module],
            env=self._environment,
            stdin=stdin,
            stdout=self._output or sys.stderr,
            stderr=self._output,
            pass_fds=keep,
            # The terminal's Ctrl-C must not reach it: the supervisor stops its children in order.
            start_new_session=True,
            preexec_fn=partial(_prepare_child, os.getpid()),
        )


def _prepare_child(parent: int) -> None:
    processes.die_with_parent(parent, signal.SIGHUP)
    stop_signals.block_in_job()


class Api(Child):
    """The socket stays open between two processes, so clients wait and are not refused."""

    name = "API"

    def __init__(self, settings: Settings, output: IO[bytes] | None, listener: socket.socket) -> None:
        super().__init__(settings, output)
        self._listener = listener
        self._started_at = 0.0

    def start(self) -> None:
        self._started_at = time.monotonic()
        self._run(["tuner_api", str(self._listener.fileno())], keep=[self._listener.fileno()])

    def had_started(self) -> bool:
        return time.monotonic() - self._started_at > _API_STARTS_IN_SECONDS


class Engine(Child):
    """Its process can be launched before there is a `database`. It then waits for its fencing token."""

    name = "engine"
    database: "Database"

    def __init__(self, settings: Settings, output: IO[bytes] | None, options: ServiceOptions) -> None:
        super().__init__(settings, output)
        self._environment.pop("TUNER_TOKEN", None)
        self._slots, self._gpus, self._defer_tune = options.slots, options.gpus, options.defer_tune
        self._scratch = settings.scratch_file

    def launch(self) -> None:
        self.remove_scratch()
        temp = tempfile.gettempdir()
        scratch = tempfile.mkdtemp(prefix="tuner-", dir=temp if len(temp) <= _LONGEST_TEMP_PATH else "/tmp")
        private.make_file(self._scratch)
        self._scratch.write_text(scratch)
        options = [str(self._slots), "" if self._gpus is None else str(self._gpus), "1" * self._defer_tune]
        self._run(["tuner.engine", scratch, *options], stdin=subprocess.PIPE)

    def start(self) -> None:
        from tuner.db import fencing

        joins = self._settings.ray_address is not None
        # We hold the home's lock, so no other engine with this name is running.
        holder = f"{socket.gethostname()}:{self._settings.home}"
        nodes = [] if joins else [Resources(cpus) for cpus in slurm.slots_of_nodes(self._slots)]
        limits = [MachineMemory().read().total, slurm.memory_for_trials(self._settings.memory)]
        memory = min(filter(None, limits)) if len(nodes) == 1 else None
        token = fencing.claim(self.database, holder, nodes, can_grow=joins, memory=memory)
        if not (self.process and self.process.stdin) or self.process.stdin.closed:
            self.launch()
        assert self.process is not None
        assert self.process.stdin is not None
        with suppress(BrokenPipeError), self.process.stdin as pipe:
            pipe.write(token.encode())

    def had_started(self) -> bool:
        from tuner.db.tables import EngineRow

        with self.database.reading() as session:
            return (row := session.get(EngineRow, 1)) is None or row.ready

    def remove_scratch(self) -> None:
        with suppress(FileNotFoundError):
            if (folder := Path(self._scratch.read_text())).name.startswith("tuner-"):
                shutil.rmtree(folder, ignore_errors=True)
            self._scratch.unlink()
