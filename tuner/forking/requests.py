"""Answers a worker's requests for trial processes.

A fork server or a sweep template forks a runner, which answers in its place and forks one trial at a time.
When a trial is first suspended, its runner stops answering and stays with that trial. The next request then
gets a new runner.

Each trial has a control socket, between the worker and the runner. The last message on it is the trial's exit
code, which is sent once the trial and all its descendants have ended.
"""

import math
import os
import pickle
import select
import signal
import socket
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tuner.forking import suspension, trial_process
from tuner.runtime import processes, termination
from tuner.runtime.protocol import (
    FORK,
    Exited,
    Kill,
    NotSuspended,
    Resume,
    Resumed,
    Suspend,
    Suspended,
)
from tuner.workspace import overlay
from tuner.workspace.upkeep import Upkeep

MAX_MESSAGE_BYTES = 2**16

_RUNNER = "tuner-runner"


@dataclass(frozen=True)
class Request:
    message: bytes
    descriptors: Sequence[int]  # three for `trial_process.main`, and then the control socket

    @property
    def program(self) -> bytes:
        """The pickled `Program` of a request to fork. It is empty if the trial needs no sweep template."""
        return self.message.removeprefix(FORK)

    @property
    def control(self) -> int:
        return self.descriptors[-1]

    def order(self) -> Kill | Suspend | Resume:
        """If the worker has died, there is no grace, because the trial may already run elsewhere."""
        with suppress(ConnectionError, EOFError):
            order: Kill | Suspend | Resume = pickle.loads(os.read(self.control, MAX_MESSAGE_BYTES))
            return order
        return Kill()

    def answer(self, answer: int | Suspended | NotSuspended | Resumed | Exited) -> None:
        """A number is the id of the runner, which has forked the trial."""
        with suppress(ConnectionError):
            os.write(self.control, pickle.dumps(answer))

    def close(self) -> None:
        for descriptor in self.descriptors:
            os.close(descriptor)


class Forker:
    """The process must have a single thread."""

    def __init__(self, channel: socket.socket, run_trial: trial_process.RunTrial, log: bytes = b"") -> None:
        """Each trial's log starts with `log`."""
        self.channel, self.run_trial, self.log = channel, run_trial, log
        processes.adopt_orphans()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        overlay.is_allowed()  # every trial inherits the answer

    def receive(self) -> Request:
        message, descriptors, _, _ = socket.recv_fds(self.channel, MAX_MESSAGE_BYTES, 4)
        if not message:
            os._exit(0)  # unloading torch would take a second
        return Request(message, descriptors)

    def run(self, request: Request) -> None:
        """Have a runner answer this request and the like ones that follow, until it suspends a trial."""

        def in_child() -> None:
            ours.close()
            _Runner(self, theirs).serve(request)

        ours, theirs = socket.socketpair()
        with theirs:
            runner = fork(_RUNNER, in_child)
        request.close()
        with ours:
            if not ours.recv(1):
                os.waitpid(runner, 0)
        kill_all_but_runners()


class _Runner:
    def __init__(self, forker: Forker, parent: socket.socket) -> None:
        self._forker, self._parent = forker, parent
        self._channel: socket.socket | None = forker.channel  # None once it stays with one trial
        processes.adopt_orphans()
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._wake, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno())

    def serve(self, request: Request) -> None:
        self._run(request)
        with suppress(ConnectionError):
            while self._channel and self._channel.recv(MAX_MESSAGE_BYTES, socket.MSG_PEEK) == request.message:
                self._run(self._forker.receive())

    def _run(self, request: Request) -> None:
        """Run a trial until it ends, or is to be killed, or anything arrives on the channel."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        control = socket.socket(fileno=request.control)
        with theirs:
            child = fork("tuner-trial", partial(self._be_trial, request, theirs, [ours, control]))
        for descriptor in request.descriptors[:-1]:
            os.close(descriptor)
        request.answer(os.getpid())
        with control, closing(Upkeep(ours)) as upkeep:
            while readable := self._await_exit(child, upkeep, [control, self._channel], math.inf):
                order = request.order() if control in readable else Kill()
                if isinstance(order, Suspend):
                    order = self._suspend(child, request, order)
                if isinstance(order, Kill):
                    if order.has_grace:
                        os.kill(child, signal.SIGTERM)
                        self._await_exit(child, upkeep, [], termination.GRACE_SECONDS)
                    break
            code = kill(child)
            processes.kill_descendants()
            request.answer(Exited(code))

    def _be_trial(self, request: Request, runner: socket.socket, others: list[socket.socket]) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for each in (*others, self._forker.channel, self._parent, self._wake, self._waker):
            each.close()
        trial_process.main(self._forker.run_trial, self._forker.log, runner, *request.descriptors[:-1])

    def _suspend(self, child: int, request: Request, order: Suspend) -> Kill | Resume:
        """Returns when the trial goes on, or is to end."""
        stopped = suspension.stop_descendants()
        if order.is_optional and suspension.holds_a_lock_file(stopped):
            suspension.resume(stopped)
            request.answer(NotSuspended())
            return Resume()
        self._detach()
        request.answer(Suspended())
        descriptors = [request.control, self._wake.fileno()]
        while not _has_exited(child) and request.control not in select.select(descriptors, [], [])[0]:
            self._wake.recv(4096)
        # A program that has lost one of its processes would fail as if through its own fault.
        following = Kill() if _has_exited(child) else request.order()
        if following == Kill() or suspension.has_any_ended(stopped):
            return Kill()
        suspension.resume(stopped)
        if isinstance(following, Kill):
            return following
        request.answer(Resumed())
        return Resume()

    def _detach(self) -> None:
        """From now on this process may outlive its parent. It still ends when its worker does."""
        if self._channel:
            processes.outlive_parent()
            self._channel.close()
            self._channel = None
            self._parent.send(b".")

    def _await_exit(
        self, child: int, upkeep: Upkeep, others: list[socket.socket | None], seconds: float
    ) -> list[socket.socket]:
        """Returns early, with those of the other sockets that can be read."""
        deadline, sockets = time.monotonic() + seconds, [self._wake, *filter(None, others)]
        while not _has_exited(child):
            if (readable := upkeep.until_readable(sockets, deadline - time.monotonic())) != [self._wake]:
                return readable
            self._wake.recv(4096)
        return []


def fork(name: str, in_child: Callable[[], None]) -> int:
    """The child has a session of its own, and dies with this process."""
    parent = os.getpid()
    if child := os.fork():
        return child
    try:
        os.setsid()
        processes.set_name(name)
        processes.die_with_parent(parent, signal.SIGKILL)
        in_child()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def kill(child: int) -> int:
    """Kill the child and its process group, and return its exit code. It may have ended already."""
    os.kill(child, signal.SIGKILL)
    with suppress(ProcessLookupError):
        os.killpg(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def kill_all_but_runners() -> None:
    """Kill and reap this process's descendants, except the runners that have stayed with their trials."""
    processes.reap_orphans(own=())
    processes.kill_orphans(own=_Runners())


class _Runners:
    """Known by name, since those of a template that is killed become this process's children meanwhile."""

    def __contains__(self, pid: object) -> bool:
        return Path(f"/proc/{pid}/comm").read_bytes().strip() == _RUNNER.encode()


def _has_exited(child: int) -> bool:
    return os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
