"""`run_local`: a trial in this process, for a debugger or a unit test."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

from tuner.errors import InputError
from tuner.metrics import Metrics
from tuner.spec.loading import load_methods
from tuner.training import conditions, running, seeding
from tuner.training.member import Member
from tuner.training.protocol import Job, Notice, Order, Reported, Verdict


@dataclass(frozen=True)
class LocalResult:
    reports: list[Metrics]
    digest: str | None
    report_steps: list[int]  # the count of completed steps at each report
    files: dict[str, bytes]  # from `trial.save`


def run_local(
    train: running.TrainFunction,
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
    link = _LocalLink()
    job = Job(0, seed, dict(params), shards, threads, str(device), methods=load_methods(keys))
    with conditions.applied(job), seeding.preserved():
        ended = running.run(train, Member(job, link))
    return LocalResult(
        [r.metrics for r in link.reports], ended.digest, [r.step for r in link.reports], link.files
    )


class _LocalLink:
    """Keeps the reports and files, and never has an order."""

    def __init__(self) -> None:
        self.reports: list[Reported] = []
        self.files: dict[str, bytes] = {}

    def tell(self, notice: Notice) -> None:
        if isinstance(notice, Reported):
            self.reports.append(notice)

    def count(self, steps: int) -> None:
        pass

    def order(self, *, wait: bool) -> Order | None:
        return None

    def verdict(self) -> Verdict:
        return Verdict(pruned=False)

    @contextmanager
    def file(self, name: str) -> Iterator[BinaryIO]:
        buffer = io.BytesIO()
        yield buffer
        self.files[name] = buffer.getvalue()
