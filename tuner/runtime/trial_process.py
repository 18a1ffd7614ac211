"""A forked trial process: connect it to its worker, run the trial, and report how the trial ended."""

import atexit
import faulthandler
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from mmap import mmap
from multiprocessing.connection import Connection

from tuner.runtime.channel import STEP_COUNTER, Channel, PipeChannel
from tuner.runtime.protocol import Ended, Launch

RunTrial = Callable[[Launch, Channel], Ended]

_EXIT_HOOK_SECONDS = 30


def main(run_trial: RunTrial, log: bytes, control: int, output: int, counter: int) -> None:
    """The integers are file descriptors: the worker's socket, its log pipe and the step counter."""
    for stream in (1, 2):
        os.dup2(output, stream)
    os.write(output, log)
    os.close(output)
    faulthandler.enable()
    connection = Connection(control)
    launch: Launch = connection.recv()
    channel = PipeChannel(connection, mmap(counter, STEP_COUNTER.size), launch.job)
    # Loader processes leave sockets in multiprocessing's temporary folder when they are killed.
    multiprocessing.current_process()._config["tempdir"] = str(launch.scratch)  # type: ignore[attr-defined]
    pid = os.getpid()
    ended = run_trial(launch, channel)
    if os.getpid() != pid:  # the user's code forked, and this is the child
        return
    if not launch.command:  # a script has run them in its own process
        _run_exit_hooks()
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    channel.send(ended)
    # Wait to be killed. Closing the sockets now could cut off a peer that is still reading.
    with suppress(EOFError):
        while True:
            connection.recv()


def _run_exit_hooks() -> None:
    """A function that has returned is finished, so nothing waits long for what it has left running."""

    def give_up(*_: object) -> None:
        raise TimeoutError(f"the trial has ended, and this hook has had {_EXIT_HOOK_SECONDS} s")

    # One of multiprocessing's hooks would wait for these, and joblib's idle workers stay for 5 minutes.
    for child in multiprocessing.active_children():
        if child.pid and not child.daemon:
            with suppress(ProcessLookupError):
                os.kill(child.pid, signal.SIGKILL)  # joblib's processes have no kill()
    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, _EXIT_HOOK_SECONDS, _EXIT_HOOK_SECONDS)
    atexit._run_exitfuncs()
    signal.setitimer(signal.ITIMER_REAL, 0)
