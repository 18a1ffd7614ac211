"""`tuner serve` and `tuner run`: the commands that start a service."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.artifacts import layout
from tuner.cli import output, watching
from tuner.client.client import Client
from tuner.client.submission import Submission
from tuner.errors import ConflictError, InputError, ServiceError, SpecError, UnreachableError
from tuner.resources import Resources
from tuner.settings import Plan, Settings

if TYPE_CHECKING:
    from tuner.service.supervisor import Service

_POLL_SECONDS = 0.2
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


def serve(plan: Plan) -> None:
    settings = Settings.from_environment()
    plan = replace(plan, slots=_slots(settings, plan.slots or None, plan.gpus))
    with suppress(KeyboardInterrupt), _service(settings, plan) as service:
        if service.url:
            token = "TUNER_TOKEN" if settings.token else f"in {settings.token_file}"
            slots = f" with {plan.slots} slots" if plan.engine and not settings.ray_address else ""
            output.note(f"Listening on {service.url}{slots}. The token is {token}.")
        if service.log_file:
            output.note(f"The log is {service.log_file}.", "dim")
        try:
            if plan.api and plan.engine:
                _await_ready(service, settings)
                output.note("Ready for sweeps.")
            while True:
                _check(service)
                time.sleep(_POLL_SECONDS)
        except KeyboardInterrupt:
            output.note("Stopping. Unfinished sweeps go on when the service next starts.")


def run(file: Path, code: Path | None, slots: int | None, run_cap: int | None, json: bool) -> int:
    settings = Settings.from_environment()
    slots = _slots(settings, slots, None)
    submission = Submission.prepare(file, code, run_cap)
    mistake = submission.spec.workers.shortage([Resources(slots)], gpus_known=False)
    if mistake and not settings.ray_address:
        raise SpecError([mistake])
    output.warn(submission.warnings)
    with suppress(KeyboardInterrupt), _service(settings, Plan(slots)) as service:
        starting = f"Starting Ray and {slots} warm worker{'s' * (slots > 1)}..."
        output.note(f"Joining Ray at {settings.ray_address}..." if settings.ray_address else starting, "dim")
        client = _await_ready(service, settings)
        if earlier := [sweep.id for sweep in client.sweeps() if sweep.state in ("queued", "running")]:
            output.note(f"Unfinished sweeps in {settings.home} go on beside this one: {', '.join(earlier)}")
        sweep = client.send(submission)
        try:
            output.note(f"Status page: {service.url}/sweeps/{sweep.id}", "dim")
            watching.watch(sweep, lambda: _check(service))
        except KeyboardInterrupt:
            with suppress(ConflictError):  # it has just ended
                sweep.pause()
                output.note(f"Pausing. To go on, start `tuner serve` and run `tuner resume {sweep.id}`.")
            return 1
        exit_code = watching.summarise(sweep, json)
        best = sweep.data["best"]
        if not json and best and best["checkpoint"]:
            root = settings.storage_root
            root = root.partition("?")[0].rstrip("/") if isinstance(root, str) else root
            output.say(f"Checkpoint: {root}/{layout.trial_folder(best['id']) / best['checkpoint']}")
        if not json:
            output.note(
                f"Results stay in {settings.home}, for `tuner status`, `export` and `download`.",
                "dim",
            )
        return exit_code
    return 1


@contextmanager
def _service(settings: Settings, plan: Plan) -> Iterator["Service"]:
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
    with running_service(settings, plan) as service:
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


def _check(service: "Service") -> None:
    for name in service.check():
        output.warn([f"the {name} died, and has been started again"])


def _await_ready(service: "Service", settings: Settings) -> Client:
    # Soon given up, because an API that has died is found only between two requests.
    with Client(service.url, settings.service_token(), timeout=2, retries=0) as impatient:
        while True:
            with suppress(ServiceError):
                if impatient.cluster()["ready"]:
                    return Client(service.url, settings.service_token())
            _check(service)
            time.sleep(_POLL_SECONDS)


def _slots(settings: Settings, slots: int | None, gpus: int | None) -> int:
    if settings.ray_address and (slots or gpus is not None):
        raise InputError(
            "with TUNER_RAY_ADDRESS, the cluster's nodes give the slots and GPUs: drop the option"
        )
    return slots or (len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1)
