"""A process that makes one sweep's imports, and then forks that sweep's trials in its fork server's place.

For a training function, it is a fork of the server. For a script it is a new Python, which has not imported
torch.
"""

import gc
import os
import pickle
import socket
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

from tuner.runtime import preloading, scripts
from tuner.runtime.forking import MAX_MESSAGE_BYTES, Forker, Request
from tuner.runtime.protocol import FORK, RELEASE, Conditions, Ended
from tuner.runtime.trial_process import RunTrial

NAME = "tuner-sweep"
READY = b"ready"

_MAX_LOG_BYTES = 2**15


@dataclass(frozen=True)
class Limit:
    """How many of a program's imports are safe to preload, and why no more are."""

    imports: int | None = None
    note: str = ""


def main(
    channel: socket.socket, server: socket.socket, request: Request, limit: Limit, run: RunTrial
) -> NoReturn:
    """Before each import, tell the server the limit to use if this process ends. Then send it `READY`."""

    def announce(imports: int, note: str = "") -> None:
        server.send(pickle.dumps(Limit(imports, note)))

    output = os.memfd_create("imports")  # what they print is repeated in each trial's log
    for stream in (1, 2):
        os.dup2(output, stream)
    program = pickle.loads(request.program)
    try:
        preloading.preload(program, limit.imports, announce)
    except preloading.Unsafe as unsafe:
        announce(unsafe.imports, unsafe.note)
        os._exit(1)
    gc.freeze()
    server.send(READY)
    server.recv(len(READY))  # from here on, the server leaves the channel to this process
    server.close()
    log = os.pread(output, _MAX_LOG_BYTES, 0) + limit.note.encode()
    forker = Forker(channel, run, log, scripts.GRACE_SECONDS if program.is_script else 0)
    os.close(output)
    with suppress(ConnectionError):
        forker.run(request)
        while _is_for(request.program, channel.recv(MAX_MESSAGE_BYTES, socket.MSG_PEEK)):
            if (following := forker.receive()).message.startswith(FORK):
                forker.run(following)
    os._exit(0)


def replace_for_script(
    channel: socket.socket, server: socket.socket, request: Request, limit: Limit, found: Conditions | Ended
) -> NoReturn:
    """`found` describes the machine, which takes torch, or says why no trial can run on it."""
    for descriptor in (channel.fileno(), server.fileno(), *request.descriptors):
        os.set_inheritable(descriptor, True)
    for stream in (1, 2):  # Python notes at its start whether they are pipes
        os.dup2(request.descriptors[1], stream)
    arguments = pickle.dumps((channel.fileno(), server.fileno(), request, limit, found)).hex()
    os.execve(
        sys.executable,
        [sys.executable, "-P", "-m", "tuner.runtime.script_main", arguments],
        os.environ | scripts.path_variable(),
    )


def _is_for(program: bytes, message: bytes) -> bool:
    """Return whether the template of this program should take the message, and so go on."""
    return message == FORK + program if message.startswith(FORK) else message not in (b"", RELEASE + program)
