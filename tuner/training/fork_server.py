"""A single-threaded process with torch imported, which forks a fresh process for each trial.

It warms up by imports alone: running any operation could start threads or touch a GPU, and neither
survives a fork. It runs one child at a time, and answers each fork with that child's exit code,
once none of the child's descendants is left.
"""

import gc
import importlib
import os
import select
import signal
import socket
import sys
import traceback
import weakref
from contextlib import suppress

from tuner import processes
from tuner.training import conditions, process
from tuner.training.forking import FORK, READY

# The first optimizer imports torch._dynamo, which takes seconds.
_PRELOADED = ("torch._dynamo", "torch.optim", "torchvision")


def main() -> None:
    channel = socket.socket(fileno=int(sys.argv[1]))
    for name in _PRELOADED:
        with suppress(ModuleNotFoundError):
            importlib.import_module(name)
    conditions.look_up()
    # At a trial's end these would unregister torch's operators one by one, for longer than all else takes.
    for finalizer in weakref.finalize._registry:  # type: ignore[attr-defined]
        finalizer.atexit = False
    gc.freeze()  # a collection in the child would otherwise copy every page
    processes.use_huge_pages()
    if channel.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
        channel = _breed(channel)
    processes.set_name("tuner-slot")
    processes.adopt_orphans()
    wake, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    with suppress(ConnectionError):
        channel.send(READY)
        while True:
            request, descriptors, _, _ = socket.recv_fds(channel, 16, 3)
            if not request:
                os._exit(0)  # unloading torch would take a second
            if request == FORK:  # anything else asks to kill a child that has ended by itself
                child = _fork(descriptors, [channel, wake, waker])
                channel.send(str(_outlive(child, channel, wake)).encode())


def _breed(listener: socket.socket) -> socket.socket:
    """As a nursery. Returns only in a fork, which is to serve that connection."""
    processes.set_name("tuner-nursery")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        connection, _ = listener.accept()
        if not os.fork():
            listener.close()
            return connection
        connection.close()


def _fork(descriptors: list[int], ours: list[socket.socket]) -> int:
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
        process.serve(*descriptors)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _outlive(child: int, channel: socket.socket, wake: socket.socket) -> int:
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


if __name__ == "__main__":
    main()
