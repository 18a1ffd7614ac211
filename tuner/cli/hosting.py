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
from tuner.runtime import collector
from tuner.settings import ServiceOptions, Settings

if TYPE_CHECKING:
    from tuner.service.supervisor import Service

_POLL_SECONDS, _READY_POLL_SECONDS = 0.2, 0.1
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


def serve(plan: ServiceOptions) -> None:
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
                _wait_until_ready(service, settings)
                output.note("Ready for sweeps.")
            while True:
                _restart_dead_processes(service)
                time.sleep(_POLL_SECONDS)
        except KeyboardInterrupt:
            output.note("Stopping. Unfinished sweeps continue when the service next starts.")


def run(
    file: Path, code: Path | None, slots: int | None, run_cap: int | None, program: str | None, json: bool
) -> int:
    settings = Settings.from_environment()
    slots = _slots(settings, slots, None)
    submission = Submission.prepare(file, code, run_cap, program)
    shortage = submission.spec.workers.capacity_error([Resources(slots)], gpus_known=False)
    if shortage and not settings.ray_address:
        raise SpecError([shortage])
    output.warn(submission.warnings)
    with suppress(KeyboardInterrupt), _service(settings, ServiceOptions(slots, defer_tune=True)) as service:
        starting = f"Starting Ray and {slots} worker{'s' * (slots > 1)}..."
        output.note(f"Joining Ray at {settings.ray_address}..." if settings.ray_address else starting, "dim")
        client = _wait_until_ready(service, settings)
        if earlier := [sweep.id for sweep in client.sweeps() if sweep.state in ("queued", "running")]:
            output.note(f"Unfinished sweeps in {settings.home} will also run: {', '.join(earlier)}")
        sweep = client.send(submission)
        try:
            output.note(f"Status page: {service.url}/sweeps/{sweep.id}", "dim")
            watching.watch(sweep, lambda: _restart_dead_processes(service))
        except KeyboardInterrupt:
            with suppress(ConflictError):  # the sweep has just ended
                sweep.pause()
                output.note(f"Pausing. To continue, start `tuner serve` and run `tuner resume {sweep.id}`.")
            return 1
        exit_code = watching.summarise(sweep, json)
        best = sweep.data["best"]
        if not json and best and best["checkpoint"]:
            root = settings.storage_root
            root = root.partition("?")[0].rstrip("/") if isinstance(root, str) else root
            output.say(f"Checkpoint: {root}/{layout.trial_folder(best['id']) / best['checkpoint']}")
        if not json:
            output.note(
                f"Results are in {settings.home}. Read them with `tuner status`, `export` or `download`.",
                "dim",
            )
        return exit_code
    return 1


@contextmanager
def _service(settings: Settings, plan: ServiceOptions) -> Iterator["Service"]:
    """Run a service. The first stop signal raises KeyboardInterrupt, which shuts the service down cleanly."""
    if sys.platform != "linux":
        raise ServiceError("the service runs on Linux only. Set TUNER_URL to use a remote service")
    if missing := [name for name in ("ray", "torch", "fastapi", "sqlalchemy") if not find_spec(name)]:
        raise ServiceError(
            f"a service needs {', '.join(missing)}: install elastic-tuner with its [server] extra"
        )
    with collector.paused():
        from tuner.service.supervisor import running_service

    def interrupt(*_: object) -> None:
        _on_stop_signal(lambda *_: None)
        raise KeyboardInterrupt

    _on_stop_signal(interrupt)
    with running_service(settings, plan) as service:
        try:
            yield service
        except UnreachableError:
            service.check()  # raises a more specific error if the service has died
            raise
        finally:
            # During shutdown, a signal kills the service's processes but must not interrupt the cleanup.
            _on_stop_signal(lambda *_: service.kill())


def _on_stop_signal(handler: "signal._HANDLER") -> None:
    for name in _STOP_SIGNALS:
        number = signal.Signals[name]
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP
            signal.signal(number, handler)


def _restart_dead_processes(service: "Service") -> None:
    for name in service.check():
        output.warn([f"the {name} died and was restarted"])


def _wait_until_ready(service: "Service", settings: Settings) -> Client:
    # The timeout is short because a dead API process is only detected between two requests.
    with Client(service.url, settings.service_token(), timeout=2, retries=0) as probe:
        while True:
            with suppress(ServiceError):
                if probe.cluster()["ready"]:
                    return Client(service.url, settings.service_token())
            _restart_dead_processes(service)
            time.sleep(_READY_POLL_SECONDS)


def _slots(settings: Settings, slots: int | None, gpus: int | None) -> int:
    if settings.ray_address and (slots or gpus is not None):
        raise InputError(
            "with TUNER_RAY_ADDRESS, the cluster's nodes give the slots and GPUs: remove --slots and --gpus"
        )
    return slots or (len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1)
