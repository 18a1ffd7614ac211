"""A forked trial process: connect it to its worker, run the trial, and report how the trial ended."""

import faulthandler
import json
import multiprocessing
import os
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from mmap import mmap
from multiprocessing.connection import Connection
from pathlib import Path

from tuner.forking import exiting, missing_files, variables
from tuner.reporting import reports
from tuner.runtime import processes, termination, workdir
from tuner.runtime.channel import STEP_COUNTER, Channel, PipeChannel
from tuner.runtime.imports import preloading
from tuner.runtime.launch import Launch
from tuner.runtime.protocol import Ended, Outcome
from tuner.runtime.startup import tuner_hooks

RunTrial = Callable[[Launch, Channel], Ended]


def main(
    run_trial: RunTrial, log: bytes, parent: socket.socket, control: int, output: int, counter: int
) -> None:
    """The integers are file descriptors: the worker's socket, its log pipe and the step counter."""
    for stream in (1, 2):
        os.dup2(output, stream)
    os.write(output, log)
    os.close(output)
    faulthandler.enable()
    termination.unblock()
    processes.be_killed_first()
    connection = Connection(control)
    launch: Launch = connection.recv()
    channel = PipeChannel(connection, mmap(counter, STEP_COUNTER.size), launch)
    # Loader processes leave sockets in multiprocessing's temporary folder when they are killed.
    multiprocessing.current_process()._config["tempdir"] = str(launch.scratch)  # type: ignore[attr-defined]
    pid = os.getpid()
    try:
        ended = _run(run_trial, launch, channel, parent)
    except OSError as error:
        ended = Ended(Outcome.FAILED, error=f"the trial's folder cannot be used: {error}")
    if os.getpid() != pid:  # the user's code forked, and this is the child
        return
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    if termination.was_signalled():
        termination.die()
    channel.send(ended)
    # Wait to be killed. Closing the sockets now could cut off a peer that is still reading.
    with suppress(EOFError):
        while True:
            connection.recv()


def _run(run_trial: RunTrial, launch: Launch, channel: PipeChannel, parent: socket.socket) -> Ended:
    assert launch.scratch is not None
    pid, params = os.getpid(), launch.scratch / "params.json"
    params.write_text(json.dumps(launch.job.params))
    os.environ[reports.PARAMS_VARIABLE] = str(params)
    variables.apply(launch.program)
    if not launch.job.leads:
        os.environ["WANDB_MODE"] = "disabled"
    preloading.renew_private_generators()
    preloading.restore_temporary_folders()
    folders = workdir.folders_of(launch)
    channel.write_to_storage(partial(workdir.prepare, launch, folders))
    folder = workdir.enter(launch, folders, parent)
    if folders.local and Path(tempfile.gettempdir()).is_relative_to(folders.local):
        os.environ["TMPDIR"] = tempfile.tempdir = str(launch.scratch)  # these are not the trial's files
    termination.watch(launch.scratch / "signals")
    if not launch.program.has_own_process:
        tuner_hooks.refuse_breakpoints()
    ended = run_trial(replace(launch, code=folder), channel)
    if os.getpid() == pid and not launch.program.has_own_process:  # a script has run them in its own process
        exiting.finish()
    if ended.outcome is not Outcome.FAILED or not ended.error:
        return ended
    if "bdb.BdbQuit" in ended.error:
        return replace(ended, error=f"{ended.error}\n{tuner_hooks.NO_DEBUGGER}")
    note = missing_files.note_for(ended.error, launch, folder)
    return replace(ended, error=f"{ended.error}\n{note}") if note else ended
