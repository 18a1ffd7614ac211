"""`run_local`: a trial in this process, for a debugger or a unit test."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

from tuner.errors import InputError
from tuner.metrics import Metrics
from tuner.runtime.protocol import Command, Event, Job, Reported, Verdict
from tuner.spec.loading import load_methods
from tuner.training import environment, runner, seeding
from tuner.training.trial_worker import TrialWorker


@dataclass(frozen=True)
class LocalResult:
    reports: list[Metrics]
    digest: str | None
    report_steps: list[int]  # the count of completed steps at each report
    files: dict[str, bytes]  # from `trial.save`


def run_local(
    train: runner.TrainFunction,
    params: Mapping[str, Any],
    seed: int = 0,
    shards: int = 4,
    threads: int = 1,
    device: str = "cpu",
    sync: Mapping[str, Any] | None = None,
    *,
    shard_optimizer: bool = False,
    noise_scale: bool = False,
    adaptive_batch: Mapping[str, Any] | None = None,
) -> LocalResult:
    """Compute what a service's trial with this seed would. Exceptions reach the caller.

    `shards`, `sync` and the arguments after it are the sweep file's keys.
    """
    for name, value in (("shards", shards), ("threads", threads)):
        if not isinstance(value, int) or value < 1:
            raise InputError(f"{name} must be a whole number, 1 or more, not {value!r}")
    keys: dict[str, Any] = {"shards": shards, "shard_optimizer": shard_optimizer, "noise_scale": noise_scale}
    for name, section in (("sync", sync or {}), ("adaptive_batch", adaptive_batch)):
        keys[name] = dict(section) if isinstance(section, Mapping) else section
    channel = _LocalChannel()
    job = Job(0, seed, dict(params), shards, threads, str(device), methods=load_methods(keys))
    with environment.applied(job), seeding.preserved():
        ended = runner.run(train, TrialWorker(job, channel))
    return LocalResult(
        [r.metrics for r in channel.reports], ended.digest, [r.step for r in channel.reports], channel.files
    )


class _LocalChannel:
    """Keeps the reports and files, and never has a command."""

    def __init__(self) -> None:
        self.reports: list[Reported] = []
        self.files: dict[str, bytes] = {}

    def send(self, event: Event) -> None:
        if isinstance(event, Reported):
            self.reports.append(event)

    def set_step(self, steps: int) -> None:
        pass

    def command(self, *, wait: bool) -> Command | None:
        return None

    def verdict(self) -> Verdict:
        return Verdict(pruned=False)

    @contextmanager
    def file(self, name: str) -> Iterator[BinaryIO]:
        buffer = io.BytesIO()
        yield buffer
        self.files[name] = buffer.getvalue()

    def write_to_storage(self, write: Any) -> None:
        write()
