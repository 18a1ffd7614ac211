"""Starts a service on a TUNER_HOME, and stops it."""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from tuner import processes
from tuner.errors import InputError, ServiceError
from tuner.resources import Resources
from tuner.settings import Settings
from tuner.store import ledger
from tuner.store.database import Database

_STOP_SECONDS = 40
_LOG_BYTES_KEPT = 20 * 2**20
# Ray puts sockets about 70 characters deep in its folder, and a socket's path holds 107.
_LONGEST_TEMP_PATH = 20


@dataclass(frozen=True)
class Service:
    url: str
    token: str
    log_file: Path
    log_start: int
    children: dict[str, subprocess.Popen[bytes]]

    def kill(self) -> None:
        """Do not wait for checkpoints."""
        for child in self.children.values():
            child.kill()

    def check(self) -> None:
        """Raise if the API or the engine has ended."""
        processes.reap_orphans(own={child.pid for child in self.children.values()})
        for name, child in self.children.items():
            if child.poll() is not None:
                with self.log_file.open("rb") as log:
                    log.seek(self.log_start)
                    last_lines = log.read().decode(errors="replace").splitlines()[-15:]
                summary = f"the {name} ended unexpectedly (exit code {child.returncode}); see {self.log_file}"
                raise ServiceError("\n".join([summary, *last_lines]))


@contextmanager
def running_service(
    settings: Settings, host: str, port: int, slots: int, gpus: int | None
) -> Iterator[Service]:
    """The calling process adopts and finally kills all of its descendants, so it must have no others."""
    if settings.ray_address:
        raise InputError("this version runs Ray embedded only: unset TUNER_RAY_ADDRESS")
    if settings.storage and "://" in settings.storage:
        raise InputError("TUNER_STORAGE must be a folder in this version")
    with ExitStack() as stack:
        stack.enter_context(_sole_use(settings))
        listener = stack.enter_context(_listen(host, port))
        token = settings.service_token()
        _prepare_database(settings, slots)
        temp = tempfile.gettempdir()
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(
                prefix="tuner-",
                dir=temp if len(temp) <= _LONGEST_TEMP_PATH else "/tmp",
                ignore_cleanup_errors=True,
            )
        )
        log = stack.enter_context(_open_log(settings.log_file))
        log_start = log.tell()
        processes.adopt_orphans()
        stack.callback(processes.kill_descendants)
        environment = os.environ | {
            "TUNER_HOME": str(settings.home),
            "TUNER_STORAGE": str(settings.storage_root),
        }
        start = partial(_child, environment=environment, log=log)
        api = stack.enter_context(start(["tuner_api", str(listener.fileno())], keep=[listener.fileno()]))
        engine = stack.enter_context(
            start(["tuner.engine", scratch, str(slots), "" if gpus is None else str(gpus)], keep=[])
        )
        url = _url(listener)
        listener.close()
        settings.url_file.write_text(url + "\n")
        stack.callback(settings.url_file.unlink, missing_ok=True)
        yield Service(url, token, settings.log_file, log_start, {"API": api, "engine": engine})


@contextmanager
def _sole_use(settings: Settings) -> Iterator[None]:
    try:
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (settings.home / "lock").open("a")
    except OSError as error:
        raise InputError(f"TUNER_HOME cannot be {settings.home}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ServiceError(
                f"a service is already using {settings.home}. Send it the sweep with `tuner submit`, "
                "or set TUNER_HOME to another folder"
            ) from None
        yield


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise ServiceError(
            f"cannot listen on {host}:{port} ({reason}): choose another --host or --port"
        ) from None


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _prepare_database(settings: Settings, slots: int) -> None:
    database = Database(settings.database)
    try:
        database.migrate()
        with database.writing() as session:
            ledger.engine_is_alive(session, [Resources(slots)], ready=False)
    finally:
        database.close()


def _open_log(path: Path) -> IO[bytes]:
    if path.exists() and path.stat().st_size > _LOG_BYTES_KEPT:
        path.replace(path.with_suffix(".log.1"))
    return path.open("ab")


@contextmanager
def _child(
    module: list[str], keep: list[int], environment: dict[str, str], log: IO[bytes]
) -> Iterator[subprocess.Popen[bytes]]:
    child = subprocess.Popen(
        [sys.executable, "-P", "-u", "-m", *module],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        pass_fds=keep,
        # Out of reach of the terminal's Ctrl-C, so that things stop in order.
        start_new_session=True,
        preexec_fn=partial(processes.die_with_parent, os.getpid(), signal.SIGHUP),
    )
    try:
        yield child
    finally:
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(_STOP_SECONDS)
