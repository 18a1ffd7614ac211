"""A worker: a Ray actor that holds real CPUs and GPUs, and runs one trial process at a time."""

import threading
import time
from collections.abc import Mapping

import ray

from tuner import archive
from tuner.resources import Resources
from tuner.training.forking import ForkServer, TrialProcess
from tuner.training.protocol import (
    Conditions,
    Ended,
    Exited,
    Launch,
    Notice,
    Order,
    Outcome,
    Output,
    Progress,
    Reported,
)

# Calls in progress at once: `watch`, `receive`, and the short ones.
CONCURRENCY = 8

_GATHER_SECONDS = 0.25
_MOST_GATHERED = 500


def _can_wait(notice: Notice) -> bool:
    return isinstance(notice, Progress | Output | Conditions) or (
        isinstance(notice, Reported) and not notice.rung
    )


class Worker:
    def __init__(self, size: Resources, environment: Mapping[str, str]) -> None:
        gpus = ",".join(ray.get_runtime_context().get_accelerator_ids().get("GPU", []))
        self._server = ForkServer(size.cpus, {**environment, "CUDA_VISIBLE_DEVICES": gpus})
        self._lock = threading.Lock()
        self._seat = 0  # no seat up to this one may start
        self._process: TrialProcess | None = None

    def await_warm(self) -> None:
        self._server.await_warm()

    def watch(self) -> None:
        """Return only when this worker can no longer work."""
        self._server.process.wait()

    def start(self, seat: int, launch: Launch) -> list[Notice]:
        """A seat is started once, however often this is called."""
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
        """Gather notices for a moment, so that a trial which reports every step costs few transactions."""
        if (process := self._process_at(seat)) is None:
            return [Exited(None)]
        deadline = time.monotonic() + _GATHER_SECONDS
        notices: list[Notice] = []
        while (left := deadline - time.monotonic()) > 0 and len(notices) < _MOST_GATHERED:
            heard = process.receive(left)
            notices += heard
            if not all(map(_can_wait, heard)):
                break
        return notices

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
