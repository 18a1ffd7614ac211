"""Starts the embedded cluster's actor processes as forks of one that has imported Ray and Tune.

Tune needs a process for every running trial, and cannot keep one from one experiment to the next. Started
Ray's own way, each costs seconds of imports. So Ray is given a stand-in for the Python interpreter, which
hands the start of an actor's process or of the log monitor to the incubator. It leaves out the autoscaler,
which has nothing to scale, and runs anything else as it was asked.
"""

import argparse
import fcntl
import gc
import importlib
import json
import os
import runpy
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from tuner.runtime import processes

_MOST_BYTES = 2**20
_LOG_MONITOR = "log_monitor.py"
LOG_MONITOR_SECONDS = 0.5  # between its looks at the actors' logs

_PRELOADED = (
    "tuner.engine.tune.experiment",
    "tuner.engine.controller.coordinator",  # whoever holds an actor's handle loads its class
    # Ray imports these in every new actor, if they are installed.
    "pydantic.v1",
    "starlette.requests",
    "IPython.core.interactiveshell",
)

# It stays for as long as the fork does, since Ray watches the process that it has started.
_STAND_IN = """\
import json, os, signal, socket, sys
address, python, *arguments = sys.argv[1:]
script = arguments[arguments[0] == "-u" :]
if script[0].endswith("autoscaler/_private/monitor.py"):
    signal.pause()
try:
    if script[0].endswith(("setup_worker.py", "default_worker.py", "log_monitor.py")):
        incubator = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        incubator.connect(address)
        request = json.dumps([script, dict(os.environ), os.getcwd()])
        socket.send_fds(incubator, [request.encode()], [0, 1, 2])
        if incubator.recv(1):
            incubator.recv(1)
            os._exit(0)
except OSError:
    pass
os.execv(python, [python, *arguments])
"""


@contextmanager
def as_interpreter(scratch: Path) -> Iterator[None]:
    """A cluster that is started within this uses the incubator, which lives as long as this process."""
    address, stand_in, python = str(scratch / "incubator"), scratch / "python", sys.executable
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        subprocess.Popen(
            [python, "-P", "-m", __name__, str(listener.fileno())],
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            pass_fds=[listener.fileno()],
            preexec_fn=partial(processes.die_with_parent, os.getpid(), signal.SIGKILL),
        )
    command = shlex.join([python, "-I", "-S", "-c", _STAND_IN, address, python])
    stand_in.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    stand_in.chmod(0o700)
    # On a file system that is mounted noexec, processes start the slow way.
    sys.executable = str(stand_in) if os.access(stand_in, os.X_OK) else python
    try:
        yield
    finally:
        sys.executable = python


def _serve(listener: socket.socket) -> list[str]:
    """Returns only in a fork, with the command line that it is to run."""
    for name in _PRELOADED:
        with suppress(ModuleNotFoundError):
            importlib.import_module(name)
    gc.freeze()  # a collection in a fork would otherwise copy every page
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        connection, _ = listener.accept()
        request, streams, _, _ = socket.recv_fds(connection, _MOST_BYTES, 3)
        plan = _plan(*json.loads(request)) if request else None
        if plan and not os.fork():
            listener.close()
            command, environment, folder = plan
            _become(connection, streams, environment, folder)
            return command
        connection.close()
        for stream in streams:
            os.close(stream)


def _plan(
    arguments: list[str], environment: dict[str, str], folder: str
) -> tuple[list[str], dict[str, str], str] | None:
    """None for a process whose runtime environment is more than variables."""
    if arguments[0].endswith(_LOG_MONITOR):
        return arguments, environment, folder
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--serialized-runtime-env-context", dest="context", default="{}")
    parser.add_argument("--language", default="PYTHON")
    options, command = parser.parse_known_args(arguments[arguments[0].endswith("setup_worker.py") :])
    context = json.loads(options.context)
    variables = context.pop("env_vars", None) or {}
    same_python = context.pop("py_executable", None) in (None, sys.executable)
    if any(context.values()) or not same_python or not command[0].endswith("default_worker.py"):
        return None
    return command, environment | variables, folder


def _become(stand_in: socket.socket, streams: list[int], environment: dict[str, str], folder: str) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setpgid(0, 0)  # Ray kills a dead actor's process group
    for target, stream in enumerate(streams):
        os.dup2(stream, target)
        os.close(stream)
    os.environ.update(environment)
    os.chdir(folder)
    stand_in.send(b"1")
    # From here the end of the stand-in raises SIGIO, which ends this process too.
    descriptor = stand_in.detach()
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC)


if __name__ == "__main__":
    sys.argv = _serve(socket.socket(fileno=int(sys.argv[1])))
    if sys.argv[0].endswith(_LOG_MONITOR):  # it has no setting for how often it looks
        sleep = time.sleep
        time.sleep = lambda seconds: sleep(max(float(seconds), LOG_MONITOR_SECONDS))
    runpy.run_path(sys.argv[0], run_name="__main__")
