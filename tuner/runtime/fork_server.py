"""A single-threaded process that forks a fresh process for each trial.

It runs one child at a time. It answers each request to fork with that child's exit code, once the child
and all its descendants have ended.
"""

import gc
import os
import select
import signal
import socket
import traceback
from contextlib import suppress

from tuner.runtime import processes, trial_process
from tuner.runtime.fork_client import FORK


def serve(channel: socket.socket, run_trial: trial_process.RunTrial) -> None:
    """If `channel` is a listening socket, act as a template: fork a server for each connection."""
    gc.freeze()  # a collection in the child would otherwise copy every page
    processes.use_huge_pages()
    if channel.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
        channel = _fork_servers(channel)
    processes.set_name("tuner-slot")
    processes.adopt_orphans()
    wake, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    with suppress(ConnectionError):
        channel.send(str(os.getpid()).encode())  # it is ready
        while True:
            request, descriptors, _, _ = socket.recv_fds(channel, 16, 3)
            if not request:
                os._exit(0)  # unloading torch would take a second
            if request == FORK:  # anything else asks to kill a child that has ended by itself
                child = _fork(run_trial, descriptors, [channel, wake, waker])
                channel.send(str(_wait_for_child(child, channel, wake)).encode())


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


def _fork(run_trial: trial_process.RunTrial, descriptors: list[int], ours: list[socket.socket]) -> int:
    server = os.getpid()
    if child := os.fork():
        for descriptor in descriptors:
            os.close(descriptor)
        return child
    try:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for unused in ours:
            unused.close()
        os.setsid()
        processes.set_name("tuner-trial")
        processes.die_with_parent(server, signal.SIGKILL)
        trial_process.main(run_trial, *descriptors)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _wait_for_child(child: int, channel: socket.socket, wake: socket.socket) -> int:
    """Wait until the child ends, or until anything happens on the channel, and then clear up."""
    while not os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        if channel in select.select([channel, wake], [], [])[0]:
            os.kill(child, signal.SIGKILL)
            break
        wake.recv(4096)
    with suppress(ProcessLookupError):
        os.killpg(child, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    processes.kill_descendants()
    return code
