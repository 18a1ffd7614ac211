"""Answers a worker's requests for trial processes, one at a time.

A request to fork is answered with the child's exit code, once the child and all its descendants have ended.
"""

import math
import os
import signal
import socket
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from tuner.runtime import processes, termination, trial_process
from tuner.runtime.protocol import FORK, TERMINATE
from tuner.workspace import overlay
from tuner.workspace.upkeep import Upkeep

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

    def __init__(self, channel: socket.socket, run_trial: trial_process.RunTrial, log: bytes = b"") -> None:
        """Each trial's log starts with `log`."""
        self.channel, self.run_trial, self._log = channel, run_trial, log
        processes.adopt_orphans()
        signal.signal(signal.SIGCHLD, lambda *_: None)
        overlay.is_allowed()  # every trial inherits the answer
        self._wake, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno())

    def receive(self) -> Request:
        message, descriptors, _, _ = socket.recv_fds(self.channel, MAX_MESSAGE_BYTES, 3)
        if not message:
            os._exit(0)  # unloading torch would take a second
        return Request(message, descriptors)

    def run(self, request: Request) -> None:
        """Run a trial until it ends, or until anything arrives on the channel."""

        def in_child() -> None:
            self.channel.close()
            ours.close()
            trial_process.main(self.run_trial, self._log, theirs, *request.descriptors)

        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            child = self.fork("tuner-trial", in_child)
        request.close()
        with closing(Upkeep(ours)) as upkeep:
            if not self._await_exit(child, upkeep, [self.channel], math.inf) and self._is_asked_for_grace():
                os.kill(child, signal.SIGTERM)
                self._await_exit(child, upkeep, [], termination.GRACE_SECONDS)
            self.answer(kill(child))

    def _await_exit(self, child: int, upkeep: Upkeep, others: list[socket.socket], seconds: float) -> bool:
        """Returns False after `seconds`, or as soon as one of the other sockets can be read."""
        deadline = time.monotonic() + seconds
        while not _has_exited(child):
            if upkeep.until_readable([self._wake, *others], deadline - time.monotonic()) != [self._wake]:
                return False
            self._wake.recv(4096)
        return True

    def _is_asked_for_grace(self) -> bool:
        """If the worker has died, there is none, because the trial may already run elsewhere."""
        with suppress(ConnectionError):
            return self.channel.recv(MAX_MESSAGE_BYTES, socket.MSG_PEEK) == TERMINATE
        return False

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
