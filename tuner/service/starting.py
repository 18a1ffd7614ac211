"""Locks a TUNER_HOME and starts a service on it.

The engine's imports take longest, so its process starts before this one has imported SQLAlchemy.
"""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from os import strerror
from typing import TYPE_CHECKING

from tuner import home_lock
from tuner.artifacts import private
from tuner.errors import ServiceError
from tuner.runtime import collector, processes, stop_signals
from tuner.service.children import Engine
from tuner.settings import ServiceOptions, Settings

if TYPE_CHECKING:
    from tuner.service.supervisor import Service


@contextmanager
def service_until_signal(settings: Settings, options: ServiceOptions) -> Iterator["Service"]:
    """Run a service. The first stop signal raises KeyboardInterrupt, which shuts the service down cleanly.

    The calling process adopts and finally kills all of its descendants, so it must have no others.
    """

    def interrupt() -> None:
        stop_signals.handle_with(lambda: None)
        raise KeyboardInterrupt

    stop_signals.handle_with(interrupt)
    with ExitStack() as stack:
        settings.make_home()
        stack.enter_context(home_lock.for_service(settings.home, engine=options.engine, api=options.api))
        listener = stack.enter_context(_listen(options.host, options.port)) if options.api else None
        log = None
        if not options.log_to_stderr:
            private.make_file(settings.log_file)
            log = stack.enter_context(settings.log_file.open("ab"))
        log_start = log.tell() if log else 0
        processes.adopt_orphans()
        if engine := Engine(settings, log, options) if options.engine else None:
            stack.callback(engine.remove_scratch)
            stack.callback(processes.kill_descendants)
            engine.launch()
        with collector.paused():
            from tuner.service.supervisor import running_service

        service = stack.enter_context(running_service(settings, engine, listener, log, log_start))
        try:
            yield service
        finally:
            # During shutdown, a signal kills the service's processes but must not interrupt the cleanup.
            stop_signals.handle_with(service.kill)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise ServiceError(
            f"cannot listen on {host}:{port} ({reason}): choose another --host or --port"
        ) from None
