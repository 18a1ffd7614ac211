"""A worker: a Ray actor that holds real CPUs and GPUs, and runs one trial process at a time."""

import os
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import psutil
import ray

from tuner.artifacts.backends import Backend
from tuner.engine.workers.staging import Staging
from tuner.resources import Resources
from tuner.runtime.fork_client import ForkServer, TrialProcess
from tuner.runtime.protocol import (
    Command,
    Communicated,
    Conditions,
    Event,
    Exited,
    Forked,
    Launch,
    Output,
    Progress,
    Reported,
)
from tuner.settings import without_secrets

# Calls in progress at once: `watch`, `receive`, and the short ones.
CONCURRENCY = 8

# A young trial is followed closely. Later, its record must merely be less than a second behind.
_LEAST_GATHER_SECONDS, _MOST_GATHER_SECONDS = 0.25, 0.9
_MOST_SILENT_SECONDS = 10.0
_MOST_GATHERED = 500


def _can_wait(notice: Event) -> bool:
    return isinstance(notice, Progress | Output | Conditions | Communicated) or (
        isinstance(notice, Reported) and not notice.rung
    )


def _interface_with(address: str) -> str:
    interfaces = psutil.net_if_addrs().items()
    return next(
        (name for name, addresses in interfaces if any(a.address == address for a in addresses)), "lo"
    )


class Worker:
    def __init__(
        self, size: Resources, environment: Mapping[str, str] | None, nursery: Path | None, place: Backend
    ) -> None:
        self._host = ray.util.get_node_ip_address()
        if environment is None:
            environment = {k: v for k, v in without_secrets(os.environ).items() if not k.startswith("RAY_")}
        interfaces = dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), _interface_with(self._host))
        gpus = ",".join(ray.get_runtime_context().get_accelerator_ids().get("GPU", []))
        self._server = ForkServer(
            size.cpus, {**interfaces, **environment, "CUDA_VISIBLE_DEVICES": gpus}, nursery
        )
        self._staging = Staging(place)
        self._starting, self._lock = threading.Lock(), threading.Lock()
        self._seat = 0  # no seat up to this one may start
        self._process: TrialProcess | None = None
        self._folder = Path()  # of the trial that has the seat
        self._forked_at = 0.0

    def await_warm(self) -> None:
        self._server.await_warm()

    def watch(self) -> None:
        """Return only when this worker can no longer work."""
        self._server.await_end()

    def start(self, seat: int, launch: Launch) -> list[Event]:
        """A seat is started once, however often this is called."""
        self._server.await_warm()
        assert launch.job.folder is not None
        with self._starting:
            if seat > self._seat:
                try:
                    here = self._staging.prepare(replace(launch, job=replace(launch.job, host=self._host)))
                except OSError as error:
                    return [Exited(None, f"a worker could not fetch the trial's code or checkpoint: {error}")]
                with self._lock:
                    if seat > self._seat:
                        self._vacate(seat)
                        self._process, self._folder = self._server.fork(here), launch.job.folder
                        self._forked_at = time.monotonic()
        return [Forked()]

    def send(self, seat: int, order: Command) -> None:
        if process := self._process_at(seat):
            process.send(order)

    def receive(self, seat: int) -> list[Event]:
        """Gather notices for a moment, so that a trial which reports every step costs few transactions."""
        folder = self._folder
        if (process := self._process_at(seat)) is None:
            return [Exited(None)]
        began = time.monotonic()
        gathering = min(max(_LEAST_GATHER_SECONDS, (began - self._forked_at) / 4), _MOST_GATHER_SECONDS)
        notices: list[Event] = []
        while len(notices) < _MOST_GATHERED and all(map(_can_wait, notices)):
            left = began + gathering - time.monotonic()
            if left <= 0 and (notices or left < -_MOST_SILENT_SECONDS):
                break
            notices += process.receive(left if left > 0 else gathering)
        for index, notice in enumerate(notices):
            try:
                self._staging.publish(folder, notice)
            except OSError as error:
                return [*notices[:index], Exited(None, f"a file could not be put in the storage: {error}")]
        return notices

    def stop(self, seat: int) -> None:
        """Return once the seat has no process, and never will have."""
        with self._lock:
            if seat >= self._seat:
                self._vacate(seat)

    def close(self) -> None:
        self._staging.close()

    def _process_at(self, seat: int) -> TrialProcess | None:
        with self._lock:
            return self._process if seat == self._seat else None

    def _vacate(self, seat: int) -> None:
        if self._process:
            self._process.stop()
        self._seat, self._process = seat, None
