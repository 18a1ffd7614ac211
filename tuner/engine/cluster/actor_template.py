"""Starts the embedded cluster's actor processes as forks of one that has imported Ray and Tune.

Tune needs a process for every running trial, and each would spend seconds on imports. So Ray is given a
launcher script as its Python interpreter. The launcher asks this template to fork for an actor or for one
of Ray's daemons, skips the autoscaler, which has nothing to scale, and runs any other command unchanged.

The first trial needs no Tune, so the template imports it only when `preload_tune` asks.
"""

import argparse
import fcntl
import importlib
import json
import logging
import os
import runpy
import select
import shlex
import signal
import socket
import sys
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn, SupportsFloat, SupportsIndex

from tuner.runtime import collector, processes

_ADDRESS, _FLUSH_PIPE = "actor-template", "flush-logs"  # in the scratch folder
_MAX_BYTES = 2**20
_PRELOAD_TUNE = b"tune"
_LOG_MONITOR = "log_monitor.py"
_DAEMONS = (_LOG_MONITOR, "dashboard/agent.py", "runtime_env/agent/main.py")
_LOG_MONITOR_SECONDS = 0.5  # between its reads of the actors' logs
_FLUSH_SECONDS = 0.15  # by itself, it reads every 0.1 s

# The engine needs this too. A process that holds an actor's handle imports its class.
_SHARED = "tuner.engine.controller.coordinator"
# Ray imports these in every new actor, if they are installed.
_PRELOADED = ("pydantic.v1", "starlette.requests", "IPython.core.interactiveshell")

# The launcher lives as long as the fork does, because Ray watches the process that it started.
_LAUNCHER = f"""\
import json, os, signal, socket, sys
address, python, *arguments = sys.argv[1:]
script = [word for word in arguments if word not in ("-u", "-s")]  # the template has inherited -s
if script[0].endswith(("autoscaler/_private/monitor.py", "autoscaler/v2/monitor.py")):
    signal.pause()
try:
    if script[0].endswith(("setup_worker.py", "default_worker.py", *{_DAEMONS})):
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
    """A cluster that is started within this uses the template, which lives as long as this process.

    The template is a fork of this process, which must have one thread.
    """
    _preload([_SHARED])
    address, launcher, python = str(scratch / _ADDRESS), scratch / "python", sys.executable
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        parent = os.getpid()
        if not os.fork():
            _be_template(listener, parent, scratch)
    command = shlex.join([python, "-I", "-S", "-c", _LAUNCHER, address, python])
    launcher.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    launcher.chmod(0o700)
    # On a file system that is mounted noexec, processes start the slow way.
    sys.executable = str(launcher) if os.access(launcher, os.X_OK) else python
    try:
        yield
    finally:
        sys.executable = python


def preload_tune(scratch: Path) -> None:
    """Have the template, if there is one, import Tune before it forks again. This does not wait for it."""
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as template:
        template.setblocking(False)
        template.connect(str(scratch / _ADDRESS))
        template.send(_PRELOAD_TUNE)


def flush_logs(scratch: Path) -> None:
    """Give the actors' last lines time to reach this process's output, before the cluster ends."""
    with suppress(OSError), (scratch / _FLUSH_PIPE).open("r+b", buffering=0) as pipe:
        pipe.write(b"1")
    time.sleep(_FLUSH_SECONDS)


def _slow_log_monitor_down(scratch: Path) -> None:
    """It has no setting for how often it reads. From `flush_logs` on, it reads at its own pace."""
    with suppress(FileExistsError):
        os.mkfifo(scratch / _FLUSH_PIPE)
    pipe, sleep = os.open(scratch / _FLUSH_PIPE, os.O_RDWR), time.sleep

    def rest(seconds: SupportsFloat | SupportsIndex) -> None:
        is_flushing = select.select([pipe], [], [], 0)[0]
        if is_flushing or float(seconds) > _LOG_MONITOR_SECONDS:
            sleep(float(seconds))
        else:
            select.select([pipe], [], [], _LOG_MONITOR_SECONDS)

    time.sleep = rest


def _preload(modules: Iterable[str]) -> None:
    with collector.paused():  # a collection in a fork would also copy every page
        for name in modules:
            with suppress(ModuleNotFoundError):
                importlib.import_module(name)


def _serve(listener: socket.socket) -> list[str]:
    """Returns only in a fork, with the command line that it is to run."""
    _preload(_PRELOADED)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        connection, _ = listener.accept()
        request, streams, _, _ = socket.recv_fds(connection, _MAX_BYTES, 3)
        if request == _PRELOAD_TUNE:
            _preload(["tuner.engine.tune.experiment"])
        elif request and (plan := _plan(*json.loads(request))) and not os.fork():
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
    if arguments[0].endswith(_DAEMONS):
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


def _be_template(listener: socket.socket, parent: int, scratch: Path) -> NoReturn:
    from ray._raylet import setproctitle  # type: ignore[attr-defined]

    try:
        processes.die_with_parent(parent, signal.SIGKILL)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        logging.root.handlers.clear()  # Ray gives each of its processes their own
        logging.root.setLevel(logging.WARNING)
        setproctitle(__name__)
        sys.argv = _serve(listener)
        if sys.argv[0].endswith(_LOG_MONITOR):
            _slow_log_monitor_down(scratch)
        runpy.run_path(sys.argv[0], run_name="__main__")
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)  # the stack above is the parent's
