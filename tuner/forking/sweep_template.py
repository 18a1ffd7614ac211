"""A process that makes one sweep's imports, and then forks that sweep's trials in its fork server's place.

For a training function, it is a fork of the server, unless the sweep sets a variable that is read at start.
For a script it is a new Python, which has not imported torch. Once a trial has shown which further imports
the sweep makes, the template forks a second one for those.
"""

import gc
import os
import pickle
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from tuner.forking import templates, variables
from tuner.forking.requests import MAX_MESSAGE_BYTES, Forker, Request
from tuner.forking.templates import NAME, READY, Limit
from tuner.forking.trial_process import RunTrial
from tuner.runtime import processes
from tuner.runtime.imports import imported, preloading
from tuner.runtime.launch import Program
from tuner.runtime.protocol import FORK, RELEASE, Conditions, Ended
from tuner.scripts import script_trial

_MAX_LOG_BYTES = 2**15


def main(
    channel: socket.socket,
    server: socket.socket,
    request: Request,
    limit: Limit,
    run: RunTrial,
    log: bytes = b"",
) -> NoReturn:
    """Before each import, tell the server the limit to use if this process ends. Then send it `READY`."""

    def announce(imports: int, note: str = "") -> None:
        server.send(pickle.dumps(Limit(imports, note)))

    def be_second(request: Request, limit: Limit, server: socket.socket) -> None:
        main(channel, server, request, limit, run, log)

    output = os.memfd_create("imports")  # what they print is repeated in each trial's log
    for stream in (1, 2):
        os.dup2(output, stream)
    program = pickle.loads(request.program)
    variables.apply(program)
    try:
        preloading.preload(program, limit.imports, announce)
    except preloading.Unsafe as unsafe:
        announce(unsafe.imports, unsafe.note)
        os._exit(1)
    preloading.note_temporary_folders()
    imported.note_preloaded()
    gc.freeze()
    server.send(READY)
    server.recv(len(READY))  # from here on, the server leaves the channel to this process
    server.close()
    log += os.pread(output, _MAX_LOG_BYTES, 0) + limit.note.encode()
    forker = Forker(channel, run, log)
    os.close(output)
    with suppress(ConnectionError):
        forker.run(request)
        while _is_for(program, channel.recv(MAX_MESSAGE_BYTES, socket.MSG_PEEK)):
            if not (following := forker.receive()).message.startswith(FORK):
                continue
            if limit.imports is None and not program.imports and pickle.loads(following.program).imports:
                templates.run(channel, following, Limit(), be_second)
            else:
                forker.run(following)
    os._exit(0)


def replace_with_new_python(
    channel: socket.socket,
    server: socket.socket,
    request: Request,
    limit: Limit,
    found: Conditions | Ended | None,
) -> NoReturn:
    """For a script, `found` describes the machine, which takes torch, or says why no trial can run on it."""
    program: Program = pickle.loads(request.program)
    arguments = os.memfd_create("arguments")  # a command line would show the secrets to other users
    os.pwrite(arguments, pickle.dumps((channel.fileno(), server.fileno(), request, limit, found)), 0)
    for descriptor in (arguments, channel.fileno(), server.fileno(), *request.descriptors):
        os.set_inheritable(descriptor, True)
    for stream in (1, 2):  # Python notes at its start whether they are pipes
        os.dup2(request.descriptors[1], stream)
    module = (
        "tuner.forking.script_main" if program.has_own_process else "tuner.training.process.template_main"
    )
    if variables.need_a_new_python(program):
        with suppress(OSError):  # the trial reports a folder that is missing
            os.chdir(program.code)  # the sweep's PYTHONPATH may be relative
    os.environ.update(program.variables)
    os.environ.update(script_trial.path_variable() if program.has_own_process else {})
    os.execv(sys.executable, [sys.executable, "-P", "-m", module, str(arguments)])


def main_in_new_python(runner: Callable[[Any], RunTrial]) -> NoReturn:
    """`runner` is given the `found` of `replace_with_new_python`."""
    processes.set_name(NAME)
    with os.fdopen(int(sys.argv[1]), "rb") as arguments:
        channel, server, request, limit, found = pickle.load(arguments)
    main(socket.socket(fileno=channel), socket.socket(fileno=server), request, limit, runner(found))


def _is_for(program: Program, message: bytes) -> bool:
    """Return whether the template of this program should take the message, and so go on."""
    is_fork = message.startswith(FORK)
    named = message.removeprefix(FORK if is_fork else RELEASE)
    return bool(named) and (pickle.loads(named) == program) == is_fork
