"""A single-threaded process that forks a fresh process for each trial.

If a request names a program, the server first forks a sweep template, which makes that program's imports. The
template then answers the requests in the server's place, until one is for another program.
"""

import gc
import os
import pickle
import select
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from tuner.forking import requests, sweep_template, variables
from tuner.forking.requests import MAX_MESSAGE_BYTES, Forker, Request
from tuner.forking.sweep_template import READY, Limit
from tuner.forking.trial_process import RunTrial
from tuner.runtime import processes
from tuner.runtime.launch import Program
from tuner.runtime.protocol import FORK, RELEASE, Conditions, Ended, Exited, NotSuspended, Suspend

Describe = Callable[[Program], Conditions | Ended]


def serve(channel: socket.socket, run_trial: RunTrial, describe: Describe) -> NoReturn:
    """If `channel` is a listening socket, act as a template: fork a server for each connection."""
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
        if request.message.startswith(FORK):
            (self._run_in_template if request.program else self._forker.run)(request)
        else:
            self._limits.pop(hash(request.message.removeprefix(RELEASE)), None)

    def _run_in_template(self, request: Request) -> None:
        """Return when the template has ended. One that meets an unsafe import is replaced, with a limit."""
        while True:
            limit = self._limits.get(hash(request.program), Limit())
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                template = requests.fork(
                    sweep_template.NAME, partial(self._be_template, request, limit, theirs)
                )
            with ours:
                if (progress := self._follow_imports(ours, request)) == READY:
                    request.close()
                    ours.send(READY)
                    failed = os.waitpid(template, 0)[1]
                    requests.kill_all_but_runners()
                    if failed:  # the client may be waiting for an answer that only the template could give
                        os._exit(1)
                    return
            code = requests.kill(template)
            requests.kill_all_but_runners()
            if progress is None or limit.imports == 0:
                request.answer(Exited(code))
                request.close()
                return
            self._limits[hash(request.program)] = pickle.loads(progress) if progress else Limit(0)

    def _follow_imports(self, template: socket.socket, request: Request) -> bytes | None:
        """Return the template's last message, or None if the client has asked to kill the trial."""
        last, channel = b"", self._forker.channel.fileno()
        descriptors = [channel, template.fileno(), request.control]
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

    def _be_template(self, request: Request, limit: Limit, server: socket.socket) -> None:
        program: Program = pickle.loads(request.program)
        if program.has_own_process or variables.need_a_new_python(program):
            found = self._describe(program) if program.has_own_process else None
            sweep_template.replace_with_new_python(self._forker.channel, server, request, limit, found)
        sweep_template.main(self._forker.channel, server, request, limit, self._forker.run_trial)
