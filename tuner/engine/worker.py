"""A worker: a Ray actor that holds real CPUs, and runs one trial process at a time from its fork server."""

import threading
from collections.abc import Mapping

from tuner import archive
from tuner.training.forking import ForkServer, TrialProcess
from tuner.training.protocol import Ended, Exited, Launch, Notice, Order, Outcome

# Calls in progress at once: `watch`, `receive`, and the short ones.
CONCURRENCY = 8

_RECEIVE_SECONDS = 0.25


class Worker:
    def __init__(self, cpus: int, environment: Mapping[str, str]) -> None:
        self._server = ForkServer(cpus, environment)
        self._lock = threading.Lock()
        self._seat = 0  # no seat up to this one may start
        self._process: TrialProcess | None = None

    def await_warm(self) -> None:
        self._server.await_warm()

    def watch(self) -> None:
        """Return only when this worker can no longer work."""
        self._server.process.wait()

    def start(self, seat: int, launch: Launch) -> list[Notice]:
        self._server.await_warm()
        try:
            archive.unpack(launch.archive, launch.code, launch.entry_file)
        except OSError as error:
            return [Ended(Outcome.FAILED, error=f"the sweep's code could not be unpacked: {error}")]
        with self._lock:
            if seat > self._seat:
                self._vacate(seat)
                self._process = self._server.fork(launch)
        return []

    def send(self, seat: int, order: Order) -> None:
        if process := self._process_at(seat):
            process.send(order)

    def receive(self, seat: int) -> list[Notice]:
        """Wait for news. An empty answer now and then keeps the step count fresh."""
        if process := self._process_at(seat):
            return process.receive(_RECEIVE_SECONDS)
        return [Exited(None)]

    def stop(self, seat: int) -> None:
        """Return once the seat has no process, and never will have."""
        with self._lock:
            if seat >= self._seat:
                self._vacate(seat)

    def _process_at(self, seat: int) -> TrialProcess | None:
        with self._lock:
            return self._process if seat == self._seat else None

    def _vacate(self, seat: int) -> None:
        if self._process:
            self._process.stop()
        self._seat, self._process = seat, None
