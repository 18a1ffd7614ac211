"""A forked trial process: connect it to its worker, run the trial, and report how the trial ended."""

import atexit
import faulthandler
import json
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from mmap import mmap
from multiprocessing.connection import Connection

from tuner.runtime import missing_files, preloading, reports, variables
from tuner.runtime.channel import STEP_COUNTER, Channel, PipeChannel
from tuner.runtime.protocol import Ended, Launch, Outcome
from tuner.runtime.startup import tuner_hooks
from tuner.runtime.workdir import WorkingDirectory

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
    try:
        ended = _run(run_trial, launch, channel)
    except OSError as error:
        ended = Ended(Outcome.FAILED, error=f"the trial's folder cannot be used: {error}")
    if os.getpid() != pid:  # the user's code forked, and this is the child
        return
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    channel.send(ended)
    # Wait to be killed. Closing the sockets now could cut off a peer that is still reading.
    with suppress(EOFError):
        while True:
            connection.recv()


def _run(run_trial: RunTrial, launch: Launch, channel: PipeChannel) -> Ended:
    assert launch.scratch is not None
    pid, params = os.getpid(), launch.scratch / "params.json"
    params.write_text(json.dumps(launch.job.params))
    os.environ[reports.PARAMS_VARIABLE] = str(params)
    variables.apply(launch.program)
    if not launch.job.leads:
        os.environ["WANDB_MODE"] = "disabled"
    preloading.restore_temporary_folders()
    directory = WorkingDirectory(launch, channel)
    directory.prepare()
    if not launch.program.has_own_process:
        tuner_hooks.install_for_trial()
    ended = run_trial(replace(launch, code=directory.path), channel)
    if os.getpid() == pid:
        if not launch.program.has_own_process:  # a script has run them in its own process
            _run_exit_hooks()
        directory.finish(ended)
    if ended.outcome is not Outcome.FAILED or not ended.error:
        return ended
    if "bdb.BdbQuit" in ended.error:
        return replace(ended, error=f"{ended.error}\n{tuner_hooks.NO_DEBUGGER}")
    note = missing_files.note_for(ended.error, launch, directory.path)
    return replace(ended, error=f"{ended.error}\n{note}") if note else ended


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
