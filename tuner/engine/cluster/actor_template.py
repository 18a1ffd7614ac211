"""Starts the embedded cluster's actor processes as forks of one that has imported Ray and Tune.

Tune needs a process for every running trial, and each would spend seconds on imports. So Ray is given a
launcher script as its Python interpreter. The launcher asks this template to fork for an actor or for the
log monitor, skips the autoscaler, which has nothing to scale, and runs any other command unchanged.
"""

import argparse
import atexit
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

_MAX_BYTES = 2**20
_LOG_MONITOR = "log_monitor.py"
LOG_MONITOR_SECONDS = 0.5  # between its reads of the actors' logs

_PRELOADED = (
    "tuner.engine.tune.experiment",
    "tuner.engine.controller.coordinator",  # a process that holds an actor's handle imports its class
    # Ray imports these in every new actor, if they are installed.
    "pydantic.v1",
    "starlette.requests",
    "IPython.core.interactiveshell",
)

# The launcher lives as long as the fork does, because Ray watches the process that it started.
_LAUNCHER = """\
import json, os, signal, socket, sys
address, python, *arguments = sys.argv[1:]
script = [word for word in arguments if word not in ("-u", "-s")]  # the template has inherited -s
if script[0].endswith(("autoscaler/_private/monitor.py", "autoscaler/v2/monitor.py")):
    signal.pause()
try:
    if script[0].endswith(("setup_worker.py", "default_worker.py", "log_monitor.py")):
        template = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        template.connect(address)
        request = json.dumps([script, dict(os.environ), os.getcwd()])
        socket.send_fds(template, [request.encode()], [0, 1, 2])
        if template.recv(1):
            template.recv(1)
            os._exit(0)
except OSError:
    pass
os.execv(python, [python, *arguments])
"""


@contextmanager
def as_interpreter(scratch: Path) -> Iterator[None]:
    """A cluster that is started within this uses the template, which lives as long as this process."""
    address, launcher, python = str(scratch / "actor-template"), scratch / "python", sys.executable
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        subprocess.Popen(
            [python, "-P", *["-s"] * sys.flags.no_user_site, "-m", __name__, str(listener.fileno())],
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            pass_fds=[listener.fileno()],
            preexec_fn=partial(processes.die_with_parent, os.getpid(), signal.SIGKILL),
        )
    command = shlex.join([python, "-I", "-S", "-c", _LAUNCHER, address, python])
    launcher.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    launcher.chmod(0o700)
    # On a file system that is mounted noexec, processes start the slow way.
    sys.executable = str(launcher) if os.access(launcher, os.X_OK) else python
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
        request, streams, _, _ = socket.recv_fds(connection, _MAX_BYTES, 3)
        plan = _plan(*json.loads(request)) if request else None
        if plan and not os.fork():
            listener.close()
            command, environment, folder = plan
            _replace_launcher(connection, streams, environment, folder)
            return command
        connection.close()
        for stream in streams:
            os.close(stream)


def _plan(
    arguments: list[str], environment: dict[str, str], folder: str
) -> tuple[list[str], dict[str, str], str] | None:
    """The fork's command, variables and folder. None if it needs a runtime environment of its own."""
    if arguments[0].endswith(_LOG_MONITOR):
        return arguments, environment, folder
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--serialized-runtime-env-context", dest="context", default="{}")
    parser.add_argument("--language", default="PYTHON")
    options, command = parser.parse_known_args(arguments[arguments[0].endswith("setup_worker.py") :])
    context = json.loads(options.context)
    variables = context.pop("env_vars", None) or {}
    same_python = context.pop("py_executable", None) in (None, sys.executable)
    if any(context.values()) or not same_python:
        return None
    if not command[0].endswith("default_worker.py"):
        print(f"Actors start slowly, since Ray's command for them is unknown: {command[:3]}", file=sys.stderr)
        return None
    return command, environment | variables, folder


def _replace_launcher(
    launcher: socket.socket, streams: list[int], environment: dict[str, str], folder: str
) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setpgid(0, 0)  # Ray kills a dead actor's process group
    for target, stream in enumerate(streams):
        os.dup2(stream, target)
        os.close(stream)
    os.environ.update(environment)
    os.chdir(folder)
    launcher.send(b"1")
    # From here the launcher's exit raises SIGIO, which ends this process too.
    descriptor = launcher.detach()
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC)


if __name__ == "__main__":
    sys.argv = _serve(socket.socket(fileno=int(sys.argv[1])))
    if sys.argv[0].endswith(_LOG_MONITOR):  # it has no setting for how often it reads
        sleep = time.sleep
        time.sleep = lambda seconds: sleep(max(float(seconds), LOG_MONITOR_SECONDS))
    atexit.register(os._exit, 0)  # without unloading modules, which is slow and prints tracebacks
    runpy.run_path(sys.argv[0], run_name="__main__")
