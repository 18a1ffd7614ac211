"""`tuner serve`."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from tuner.cli import output
from tuner.client import local_service
from tuner.client.client import Client
from tuner.errors import ServiceError
from tuner.settings import ServiceOptions, Settings

if TYPE_CHECKING:
    from tuner.service.supervisor import Service

_POLL_SECONDS, _READY_POLL_SECONDS = 0.2, 0.1


def serve(plan: ServiceOptions) -> None:
    settings = Settings.from_environment()
    plan = replace(plan, slots=local_service.slots_for(settings, plan.slots or None, plan.gpus))
    local_service.check_installation()
    from tuner.service.starting import service_until_signal

    with suppress(KeyboardInterrupt), service_until_signal(settings, plan) as service:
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


def _restart_dead_processes(service: "Service") -> None:
    for name in service.check():
        output.warn([f"the {name} died and was restarted"])


def _wait_until_ready(service: "Service", settings: Settings) -> None:
    # The timeout is short because a dead API process is only detected between two requests.
    with Client(service.url, settings.service_token(), timeout=2, retries=0) as probe:
        while True:
            with suppress(ServiceError):
                if probe.cluster()["ready"]:
                    return
            _restart_dead_processes(service)
            time.sleep(_READY_POLL_SECONDS)
