"""A forked trial process: connect it to its worker, run the trial, and report how the trial ended."""

import atexit
import faulthandler
import multiprocessing
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from mmap import mmap
from multiprocessing.connection import Connection

from tuner.runtime.channel import STEP_COUNTER, Channel, PipeChannel
from tuner.runtime.protocol import Ended, Launch

RunTrial = Callable[[Launch, Channel], Ended]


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
        atexit._run_exitfuncs()
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    channel.send(ended)
    # Wait to be killed. Closing the sockets now could cut off a peer that is still reading.
    with suppress(EOFError):
        while True:
            connection.recv()
