"""Starts a fork server, asks it for trial processes, and communicates with those."""

import codecs
import os
import pickle
import select
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from mmap import mmap
from multiprocessing.connection import Connection
from pathlib import Path

from tuner.errors import ServiceError
from tuner.forking import malloc, variables
from tuner.forking.long_logs import OutputLimit
from tuner.forking.requests import MAX_MESSAGE_BYTES
from tuner.runtime import processes
from tuner.runtime.channel import STEP_COUNTER
from tuner.runtime.imports import recording
from tuner.runtime.launch import Import, Launch, Program
from tuner.runtime.masking import Masker
from tuner.runtime.protocol import (
    FORK,
    RELEASE,
    Command,
    Ended,
    Event,
    Exited,
    Kill,
    Output,
    Progress,
    Resume,
    Resumed,
    Suspend,
    Suspended,
)

_LENGTH = struct.Struct("!i")  # before each message of a `Connection`


class ForkTemplate:
    """Imports torch once for many fork servers, which then share its pages. It dies with this thread."""

    def __init__(self, address: Path, threads: int, environment: Mapping[str, str]) -> None:
        self.address = address
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(str(address))
            listener.listen(socket.SOMAXCONN)
            die_with_us = partial(processes.die_with_parent, os.getpid(), signal.SIGKILL)
            self._process = _start(listener, threads, environment, die_with_us)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


def _start(
    channel: socket.socket,
    threads: int,
    environment: Mapping[str, str],
    preexec: Callable[[], None] | None = None,
) -> subprocess.Popen[bytes]:
    fixed = {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")}
    # With different hash seeds, `list(set(words))` would build a different vocabulary in each worker.
    fixed |= {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8:backslashreplace"}
    fixed["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # the usual check for a GPU breaks CUDA in later forks
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "tuner.training.process.fork_main", str(channel.fileno())],
        env={
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            **malloc.ENVIRONMENT,
            **environment,
            **fixed,
        },
        stdin=subprocess.DEVNULL,
        pass_fds=[channel.fileno()],
        start_new_session=True,
        preexec_fn=preexec,
    )


class ForkServer:
    """A fork of the `template`, which must have the same settings. If none answers, a new process."""

    def __init__(self, threads: int, environment: Mapping[str, str], template: Path | None = None) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._channel = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        if template is None or self._channel.connect_ex(str(template)):
            self._channel.close()
            self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                self._process = _start(theirs, threads, environment)
        self._warming = threading.Lock()
        self._preloaded: dict[Path, Program] = {}  # by its folder
        self._recording: dict[Path, TrialProcess] = {}  # the last process that was to record its imports
        self._latest: Program | None = None  # whose template is running
        self.pid = 0  # known once it has imported torch

    def await_warm(self) -> None:
        with self._warming, suppress(ConnectionError):
            self.pid = self.pid or int(self._channel.recv(16) or 0)
        if not self.pid:
            code = f" (exit code {self._process.wait()})" if self._process else ""
            raise ServiceError(f"a worker could not import torch{code}")

    def await_end(self, timeout: float | None = None) -> bool:
        """Returns whether the server has ended."""
        waiting = select.poll()
        waiting.register(self._channel, select.POLLRDHUP)
        return bool(waiting.poll(timeout and timeout * 1000))

    def fork(self, launch: Launch) -> "TrialProcess":
        """The previous process must have ended, or have been suspended."""
        self.await_warm()
        program, code = launch.program, launch.code
        if self._preloaded.get(code) == program:
            program = self._preloaded[code]
            if earlier := self._recording.pop(code, None):
                program = replace(program, imports=earlier.imports())
        # A follower of split calls needs few of the program's imports, so it waits for no new template.
        preloads = launch.preload and (not launch.job.splitting or program == self._latest)
        has_template = preloads or program.has_own_process or variables.need_a_new_python(program)
        self._latest = program if has_template else None
        records = program.preload and program.imports is None and not launch.job.splitting
        request = pickle.dumps(program) if has_template else b""
        process = TrialProcess(self._channel, replace(launch, records_imports=records), request)
        if has_template or code in self._preloaded:
            self._preloaded[code] = program
        if records:
            self._recording[code] = process
        return process

    def release(self, code: Path) -> None:
        """End the sweep template for the code in this folder, if there is one. No process may be running."""
        self._recording.pop(code, None)
        if program := self._preloaded.pop(code, None):
            with suppress(OSError):
                self._channel.send(RELEASE + pickle.dumps(program))

    def release_all(self) -> None:
        for code in list(self._preloaded):
            self.release(code)

    def close(self) -> None:
        self._channel.shutdown(socket.SHUT_WR)
        self.await_end()
        self._channel.close()
        if self._process:
            self._process.wait()


class TrialProcess:
    """One thread may be in `receive` while others send or stop."""

    def __init__(self, channel: socket.socket, launch: Launch, program: bytes) -> None:
        self.runner = 0  # once the process is forked, the id of its parent
        self.is_suspended = False
        self.was_suspended = False  # so its fork server is free for other trials
        self._control, control = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._scratch = Path(tempfile.mkdtemp(prefix="tuner-"))
        ours, theirs = socket.socketpair()
        self._output, output = os.pipe()
        os.set_blocking(self._output, False)
        counter = os.memfd_create("steps")
        os.write(counter, STEP_COUNTER.pack(-1))
        self._counter = mmap(counter, STEP_COUNTER.size)
        descriptors = [theirs.detach(), output, counter, control.detach()]
        try:
            socket.send_fds(channel, [FORK + program], descriptors)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        self._connection = Connection(ours.detach())
        self._unread = bytearray()  # the start of a message
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._masker = Masker(launch.secrets.values(), launch.job)
        self._open = {self._connection.fileno(), self._output}
        self._limit = OutputLimit()
        self._step = -1
        self._records_imports = launch.records_imports
        self._imports: tuple[Import, ...] | None = None
        runs_script = launch.program.is_script and launch.job.leads
        self._stop_request = Kill(has_grace=runs_script or launch.job.is_resumable)
        self._exit: Exited | None = None
        self._reading, self._writing, self._ordering = (threading.Lock() for _ in range(3))
        self._write(replace(launch, scratch=self._scratch))

    def send(self, command: Command) -> None:
        self._order(command) if isinstance(command, Suspend | Resume) else self._write(command)

    def receive(self, timeout: float) -> list[Event]:
        """What has happened since the last call, in order. Waits up to `timeout` for anything to."""
        with self._reading:
            if self._exit:
                return [self._exit]
            waiting = select.poll()
            for descriptor in (self._control.fileno(), *self._open):
                waiting.register(descriptor, select.POLLIN)
            has_answered = self._control.fileno() in dict(waiting.poll(timeout * 1000))
            answer = self._read_answer() if has_answered else None
            exited = isinstance(answer, Exited)
            (step,) = STEP_COUNTER.unpack(self._counter)
            sent = self._read_events()
            events: list[Event] = [Progress(step)] if step != self._step else []
            self._step = step
            if any(isinstance(event, Ended) for event in sent):
                self._stop_request = Kill()
            # Output is read last and put first, so that all of it arrives before an `Ended`.
            is_last = exited or any(isinstance(event, Ended) for event in sent)
            masked = self._masker.stream(self._read_output(), is_last=is_last)
            if text := self._limit.take(masked, is_last=is_last):
                events.append(Output(text))
            events += map(self._masker.event, sent)
            if isinstance(answer, Exited):
                self._close(answer)
            return [*events, answer] if answer else events

    def imports(self) -> tuple[Import, ...] | None:
        """Those that it has recorded, if it has got that far."""
        if self._records_imports and self._imports is None:
            self._imports = recording.recorded(self._scratch)
        return self._imports

    def interrupt(self) -> None:
        """Have the process ended. `receive` goes on to give what it says meanwhile."""
        self._order(self._stop_request)

    def is_alive(self) -> bool:
        with self._ordering:
            if self._exit:
                return False
            waiting = select.poll()
            waiting.register(self._control, select.POLLRDHUP)
            return not waiting.poll(0)

    def stop(self) -> None:
        """Return once the process and all its descendants are gone."""
        self.interrupt()
        with self._reading:
            while not self._exit:
                if isinstance(answer := self._read_answer(), Exited):
                    self._close(answer)

    def _order(self, order: Kill | Suspend | Resume) -> None:
        with self._ordering, suppress(OSError):
            self._control.send(pickle.dumps(order))

    def _write(self, message: Launch | Command) -> None:
        with self._writing, suppress(OSError):  # if it is gone, `receive` will say so
            self._connection.send(message)

    def _read_answer(self) -> Event | None:
        try:
            answer: int | Event = pickle.loads(self._control.recv(MAX_MESSAGE_BYTES))
        except ConnectionResetError:  # the runner has left an order unread. Its own messages follow
            return self._read_answer()
        except EOFError:  # a runner that dies takes its child along
            return Exited(None)
        if isinstance(answer, int):
            self.runner = answer
            return None
        if isinstance(answer, Suspended | Resumed):
            self.is_suspended, self.was_suspended = isinstance(answer, Suspended), True
        return answer

    def _read_events(self) -> list[Event]:
        """`Connection.recv` would block if the process were suspended in the middle of a message."""
        events: list[Event] = []
        unread, data = self._unread, b""
        if self._connection.poll():
            with suppress(OSError):
                data = os.read(self._connection.fileno(), 2**20)  # more than a socket holds
            unread += data
            if not data:
                self._open.discard(self._connection.fileno())
        while len(unread) > _LENGTH.size and len(unread) >= (
            end := _LENGTH.size + _LENGTH.unpack_from(unread)[0]
        ):
            events.append(pickle.loads(unread[_LENGTH.size : end]))
            del unread[:end]
        return events

    def _read_output(self) -> str:
        try:
            data = os.read(self._output, 2**20)
        except BlockingIOError:
            return ""
        if not data:
            self._open.discard(self._output)
        return self._decoder.decode(data).replace("\0", "\ufffd")

    def _close(self, exited: Exited) -> None:
        with self._ordering:
            self._exit = exited
            self._control.close()
        with self._writing:
            self._connection.close()
        self._counter.close()
        os.close(self._output)
        self.imports()
        shutil.rmtree(self._scratch, ignore_errors=True)
