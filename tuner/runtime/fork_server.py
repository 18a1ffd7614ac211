"""A single-threaded process that forks a fresh process for each trial.

It runs one child at a time. It answers each request to fork with that child's exit code, once the child
and all its descendants have ended.

If a request names a program, the server first forks a sweep template, which makes that program's imports. The
template then answers the requests in the server's place, until one is for another program.
"""

import gc
import os
import pickle
import select
import signal
import socket
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from tuner.runtime import preloading, processes, trial_process
from tuner.runtime.protocol import FORK, RELEASE

_MAX_REQUEST_BYTES = 2**16
_READY = b"ready"


@dataclass(frozen=True)
class _Request:
    program: bytes  # pickled; empty for a trial without preloading
    descriptors: Sequence[int]  # for `trial_process.main`

    def close(self) -> None:
        for descriptor in self.descriptors:
            os.close(descriptor)


@dataclass(frozen=True)
class _Limit:
    """How many of a program's imports are safe to preload, and why no more are."""

    imports: int | None = None
    note: str = ""


def serve(channel: socket.socket, run_trial: trial_process.RunTrial) -> NoReturn:
    """If `channel` is a listening socket, act as a template: fork a server for each connection."""
    gc.freeze()  # a collection in the child would otherwise copy every page
    processes.use_huge_pages()
    if channel.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
        channel = _fork_servers(channel)
    processes.set_name("tuner-slot")
    server = _Server(channel, run_trial)
    with suppress(ConnectionError):
        channel.send(str(os.getpid()).encode())  # it is ready
        while True:
            if request := server.receive():
                (server.run_in_template if request.program else server.run)(request)
    os._exit(0)


def _fork_servers(listener: socket.socket) -> socket.socket:
    """Fork for each connection. Returns only in the child, with the connection that it is to serve."""
    processes.set_name("tuner-template")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        connection, _ = listener.accept()
        if not os.fork():
            listener.close()
            return connection
        connection.close()


class _Server:
    def __init__(self, channel: socket.socket, run_trial: trial_process.RunTrial, log: bytes = b"") -> None:
        """Each trial's log starts with `log`."""
        self._channel, self._run_trial, self._log = channel, run_trial, log
        self._limits: dict[bytes, _Limit] = {}  # by program
        processes.adopt_orphans()
        self._wake, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def receive(self) -> _Request | None:
        message, descriptors, _, _ = socket.recv_fds(self._channel, _MAX_REQUEST_BYTES, 3)
        if not message:
            os._exit(0)  # unloading torch would take a second
        if message.startswith(RELEASE):
            self._limits.pop(message.removeprefix(RELEASE), None)
        # Any other message asks to kill a child that has ended by itself.
        return _Request(message.removeprefix(FORK), descriptors) if message.startswith(FORK) else None

    def run(self, request: _Request) -> None:
        def in_child() -> None:
            self._channel.close()
            trial_process.main(self._run_trial, self._log, *request.descriptors)

        child = self._fork("tuner-trial", in_child)
        request.close()
        while not os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if self._channel in select.select([self._channel, self._wake], [], [])[0]:
                break
            self._wake.recv(4096)
        self._answer(_kill(child))

    def run_in_template(self, request: _Request) -> None:
        """Return when the template has ended. One that meets an unsafe import is replaced, with a limit."""
        while True:
            limit = self._limits.get(request.program, _Limit())
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                template = self._fork("tuner-sweep", partial(self._be_template, request, limit, theirs, ours))
            with ours:
                progress = self._follow_imports(ours)
                if progress == _READY:
                    request.close()
                    ours.send(_READY)
                    failed = os.waitpid(template, 0)[1]
                    processes.kill_descendants()
                    if failed:  # the client may be waiting for an answer that only the template could give
                        os._exit(1)
                    return
            code = _kill(template)
            if progress is None or limit.imports == 0:
                request.close()
                self._answer(code)
                return
            self._limits[request.program] = pickle.loads(progress) if progress else _Limit(0)

    def _follow_imports(self, template: socket.socket) -> bytes | None:
        """Return the template's last message, or None if the client has asked to kill the trial."""
        last = b""
        while self._channel not in select.select([self._channel, template], [], [])[0]:
            if not (message := template.recv(_MAX_REQUEST_BYTES)):
                return last
            if (last := message) == _READY or pickle.loads(last).note:
                return last
        return None

    def _be_template(
        self, request: _Request, limit: _Limit, server: socket.socket, unused: socket.socket
    ) -> None:
        def announce(imports: int, note: str = "") -> None:
            server.send(pickle.dumps(_Limit(imports, note)))

        unused.close()
        output = os.memfd_create("imports")  # what they print is repeated in each trial's log
        for stream in (1, 2):
            os.dup2(output, stream)
        try:
            preloading.preload(pickle.loads(request.program), limit.imports, announce)
        except preloading.Unsafe as unsafe:
            announce(unsafe.imports, unsafe.note)
            return
        gc.freeze()
        server.send(_READY)
        server.recv(len(_READY))  # from here on, the server leaves the channel to this process
        server.close()
        template = _Server(self._channel, self._run_trial, os.pread(output, 2**15, 0) + limit.note.encode())
        os.close(output)
        with suppress(ConnectionError):
            template.run(request)
            while _is_for(request.program, self._channel.recv(_MAX_REQUEST_BYTES, socket.MSG_PEEK)):
                if following := template.receive():
                    template.run(following)
        os._exit(0)

    def _fork(self, name: str, in_child: Callable[[], None]) -> int:
        server = os.getpid()
        if child := os.fork():
            return child
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            self._wake.close()
            self._waker.close()
            os.setsid()
            processes.set_name(name)
            processes.die_with_parent(server, signal.SIGKILL)
            in_child()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _answer(self, code: int) -> None:
        self._channel.send(str(code).encode())


def _is_for(program: bytes, message: bytes) -> bool:
    """Return whether the template of this program should take the message, and so go on."""
    return message == FORK + program if message.startswith(FORK) else message not in (b"", RELEASE + program)


def _kill(child: int) -> int:
    """Kill the child and its descendants, and return its exit code. It may have ended already."""
    os.kill(child, signal.SIGKILL)
    with suppress(ProcessLookupError):
        os.killpg(child, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    processes.kill_descendants()
    return code
