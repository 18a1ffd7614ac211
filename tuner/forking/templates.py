"""Forks a sweep template for a request, and replaces one that meets an unsafe import."""

import os
import pickle
import select
import socket
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tuner.forking import requests
from tuner.forking.requests import MAX_MESSAGE_BYTES, Request
from tuner.runtime.protocol import Exited, NotSuspended, Suspend

NAME = "tuner-sweep"
READY = b"ready"


@dataclass(frozen=True)
class Limit:
    """How many of a program's imports are safe to preload, and why no more are."""

    imports: int | None = None
    note: str = ""


# Runs in the fork. On the socket it sends the `Limit` to use if it should end, and at last `READY`.
BeTemplate = Callable[[Request, Limit, socket.socket], None]


def run(channel: socket.socket, request: Request, limit: Limit, be_template: BeTemplate) -> Limit:
    """Return when the template has ended, with the limit for the program's next one."""
    while True:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            template = requests.fork(NAME, partial(be_template, request, limit, theirs))
        with ours:
            if (progress := _follow_imports(channel.fileno(), ours, request)) == READY:
                request.close()
                ours.send(READY)
                failed = os.waitpid(template, 0)[1]
                requests.kill_all_but_runners()
                if failed:  # the client may be waiting for an answer that only the template could give
                    os._exit(1)
                return limit
        code = requests.kill(template)
        requests.kill_all_but_runners()
        if progress is None or limit.imports == 0:
            request.answer(Exited(code))
            request.close()
            return limit
        limit = pickle.loads(progress) if progress else Limit(0)


def _follow_imports(channel: int, template: socket.socket, request: Request) -> bytes | None:
    """Return the template's last message, or None if the client has asked to kill the trial."""
    last, descriptors = b"", [channel, template.fileno(), request.control]
    while channel not in (readable := select.select(descriptors, [], [])[0]):
        if request.control in readable:
            if not isinstance(request.order(), Suspend):
                break
            request.answer(NotSuspended())
            continue
        if not (message := template.recv(MAX_MESSAGE_BYTES)):
            return last
        if (last := message) == READY or pickle.loads(last).note:
            return last
    return None
