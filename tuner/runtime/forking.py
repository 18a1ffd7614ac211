"""Answers a worker's requests for trial processes, one at a time.

A request to fork is answered with the child's exit code, once the child and all its descendants have ended.
"""

import os
import select
import signal
import socket
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tuner.runtime import processes, trial_process
from tuner.runtime.protocol import FORK, KILL

MAX_MESSAGE_BYTES = 2**16


@dataclass(frozen=True)
class Request:
    message: bytes
    descriptors: Sequence[int]  # for `trial_process.main`

    @property
    def program(self) -> bytes:
        """The pickled `Program` of a request to fork. It is empty if the trial needs no sweep template."""
        return self.message.removeprefix(FORK)

    def close(self) -> None:
        for descriptor in self.descriptors:
            os.close(descriptor)


class Forker:
    """The process must have a single thread."""

    def __init__(
        self, channel: socket.socket, run_trial: trial_process.RunTrial, log: bytes = b"", grace: float = 0
    ) -> None:
        """Each trial's log starts with `log`. A trial gets SIGTERM `grace` seconds before it is killed."""
        self.channel, self.run_trial, self._log, self._grace = channel, run_trial, log, grace
        processes.adopt_orphans()
        self._wake, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def receive(self) -> Request:
        message, descriptors, _, _ = socket.recv_fds(self.channel, MAX_MESSAGE_BYTES, 3)
        if not message:
            os._exit(0)  # unloading torch would take a second
        return Request(message, descriptors)

    def run(self, request: Request) -> None:
        """Run a trial until it ends, or until anything arrives on the channel."""

        def in_child() -> None:
            self.channel.close()
            trial_process.main(self.run_trial, self._log, *request.descriptors)

        child = self.fork("tuner-trial", in_child)
        request.close()
        while not _has_exited(child):
            if self.channel in select.select([self.channel, self._wake], [], [])[0]:
                self._terminate(child)
                break
            self._wake.recv(4096)
        self.answer(kill(child))

    def _terminate(self, child: int) -> None:
        """If the worker has died, there is no grace, because the trial may already run elsewhere."""
        with suppress(ConnectionError):
            if self._grace and self.channel.recv(MAX_MESSAGE_BYTES, socket.MSG_PEEK) == KILL:
                os.kill(child, signal.SIGTERM)
                deadline = time.monotonic() + self._grace
                while not _has_exited(child) and (left := deadline - time.monotonic()) > 0:
                    if select.select([self._wake], [], [], left)[0]:
                        self._wake.recv(4096)

    def fork(self, name: str, in_child: Callable[[], None]) -> int:
        parent = os.getpid()
        if child := os.fork():
            return child
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            self._wake.close()
            self._waker.close()
            os.setsid()
            processes.set_name(name)
            processes.die_with_parent(parent, signal.SIGKILL)
            in_child()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def answer(self, exit_code: int) -> None:
        self.channel.send(str(exit_code).encode())


def _has_exited(child: int) -> bool:
    return os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def kill(child: int) -> int:
    """Kill the child and its descendants, and return its exit code. It may have ended already."""
    os.kill(child, signal.SIGKILL)
    with suppress(ProcessLookupError):
        os.killpg(child, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    processes.kill_descendants()
    return code
