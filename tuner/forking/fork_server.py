"""A single-threaded process that forks a fresh process for each trial.

If a request names a program, the server first forks a sweep template, which makes that program's imports. The
template then answers the requests in the server's place, until one is for another program.
"""

import gc
import os
import pickle
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from tuner.forking import sweep_template, templates, variables
from tuner.forking.requests import Forker, Request
from tuner.forking.templates import Limit
from tuner.forking.trial_process import RunTrial
from tuner.runtime import processes
from tuner.runtime.imports import imported
from tuner.runtime.launch import Program
from tuner.runtime.protocol import FORK, RELEASE, Conditions, Ended

Describe = Callable[[Program], Conditions | Ended]


def serve(channel: socket.socket, run_trial: RunTrial, describe: Describe) -> NoReturn:
    """If `channel` is a listening socket, act as a template: fork a server for each connection."""
    imported.note_preloaded()
    gc.freeze()  # a collection in the child would otherwise copy every page
    processes.use_huge_pages()
    if channel.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
        channel = _fork_servers(channel)
    processes.set_name("tuner-slot")
    server = _Server(Forker(channel, run_trial), describe)
    with suppress(ConnectionError):
        channel.send(str(os.getpid()).encode())  # it is ready
        while True:
            server.handle_request()
    os._exit(0)


def _fork_servers(listener: socket.socket) -> socket.socket:
    """Fork for each connection. Returns only in the child, with the connection that it is to serve."""
    processes.set_name("tuner-template")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        connection, _ = listener.accept()
        if not os.fork():
            listener.close()
            return connection
        connection.close()


class _Server:
    def __init__(self, forker: Forker, describe: Describe) -> None:
        self._forker, self._describe = forker, describe
        self._limits: dict[int, Limit] = {}  # by the hash of the program, which may hold secrets

    def handle_request(self) -> None:
        request = self._forker.receive()
        if not request.message.startswith(FORK):
            self._limits.pop(hash(request.message.removeprefix(RELEASE)), None)
        elif request.program:
            limit = self._limits.get(key := hash(request.program), Limit())
            self._limits[key] = templates.run(self._forker.channel, request, limit, self._be_template)
        else:
            self._forker.run(request)

    def _be_template(self, request: Request, limit: Limit, server: socket.socket) -> None:
        program: Program = pickle.loads(request.program)
        if program.has_own_process or variables.need_a_new_python(program):
            found = self._describe(program) if program.has_own_process else None
            sweep_template.replace_with_new_python(self._forker.channel, server, request, limit, found)
        sweep_template.main(self._forker.channel, server, request, limit, self._forker.run_trial)
