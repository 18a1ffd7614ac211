"""`tuner serve` and `tuner run`: the commands that start a service."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.cli import output, watching
from tuner.client.client import Client
from tuner.client.submission import Submission
from tuner.errors import ConflictError, ServiceError, SpecError, UnreachableError
from tuner.resources import Resources
from tuner.settings import Settings
from tuner.storage import Storage

if TYPE_CHECKING:
    from tuner.service.supervisor import Service

_POLL_SECONDS = 0.2
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


def serve(host: str, port: int, slots: int | None, gpus: int | None) -> None:
    settings = Settings.from_environment()
    slots = slots or _cpus()
    with suppress(KeyboardInterrupt), _service(settings, host, port, slots, gpus) as service:
        token = "TUNER_TOKEN" if settings.token else f"in {settings.token_file}"
        output.note(f"Listening on {service.url} with {slots} slots. The token is {token}.")
        output.note(f"The log is {settings.log_file}.", "dim")
        try:
            _await_ready(service)
            output.note("Ready for sweeps.")
            while True:
                service.check()
                time.sleep(_POLL_SECONDS)
        except KeyboardInterrupt:
            output.note("Stopping. Unfinished sweeps go on when the service next starts.")


def run(file: Path, slots: int | None, run_cap: int | None, json: bool) -> int:
    settings = Settings.from_environment()
    slots = slots or _cpus()
    submission = Submission.prepare(file, None, run_cap)
    if mistake := submission.spec.workers.shortage([Resources(slots)], gpus_known=False):
        raise SpecError([mistake])
    output.warn(submission.warnings)
    with suppress(KeyboardInterrupt), _service(settings, "127.0.0.1", 0, slots, None) as service:
        output.note(f"Starting Ray and {slots} warm worker{'s' * (slots > 1)}...", "dim")
        client = _await_ready(service)
        if earlier := [sweep.id for sweep in client.sweeps() if sweep.state in ("queued", "running")]:
            output.note(f"Unfinished sweeps in {settings.home} go on beside this one: {', '.join(earlier)}")
        sweep = client.send(submission)
        try:
            output.note(f"Status page: {service.url}/sweeps/{sweep.id}", "dim")
            watching.watch(sweep, service.check)
        except KeyboardInterrupt:
            with suppress(ConflictError):  # it has just ended
                sweep.pause()
                output.note(f"Pausing. To go on, start `tuner serve` and run `tuner resume {sweep.id}`.")
            return 1
        code = watching.summarise(sweep, json)
        best = sweep.data["best"]
        if not json and best and best["checkpoint"]:
            output.say(
                f"Checkpoint: {Storage(settings.storage_root).checkpoints(best['id']) / best['checkpoint']}"
            )
        return code
    return 1


@contextmanager
def _service(settings: Settings, host: str, port: int, slots: int, gpus: int | None) -> Iterator["Service"]:
    """A service that any signal to stop ends in order, by way of one KeyboardInterrupt."""
    if sys.platform != "linux":
        raise ServiceError("the service runs on Linux only. From here, use TUNER_URL to reach one")
    if missing := [name for name in ("ray", "torch", "fastapi", "sqlalchemy") if not find_spec(name)]:
        raise ServiceError(
            f"a service needs {', '.join(missing)}: install elastic-tuner with its [server] extra"
        )
    from tuner.service.supervisor import running_service

    def interrupt(*_: object) -> None:
        _on_stop_signal(lambda *_: None)
        raise KeyboardInterrupt

    _on_stop_signal(interrupt)
    with running_service(settings, host, port, slots, gpus) as service:
        try:
            yield service
        except UnreachableError:
            service.check()  # which may know the cause
            raise
        finally:
            # From here a signal only hurries things: the clearing up itself must not be cut short.
            _on_stop_signal(lambda *_: service.kill())


def _on_stop_signal(handler: "signal._HANDLER") -> None:
    for name in _STOP_SIGNALS:
        number = signal.Signals[name]
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, handler)


def _await_ready(service: "Service") -> Client:
    client = Client(service.url, service.token)
    while not client.cluster()["ready"]:
        service.check()
        time.sleep(_POLL_SECONDS)
    return client


def _cpus() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
