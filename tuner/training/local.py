"""`run_local`: runs a trial in the calling process, for a debugger or a unit test."""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

from tuner.errors import InputError
from tuner.metrics import Metrics
from tuner.runtime.cache import cached
from tuner.runtime.launch import Job
from tuner.runtime.protocol import Command, Event, Reported, Verdict, Warned
from tuner.spec.loading import load_methods
from tuner.suggesting import plain_data
from tuner.suggesting.answers import Answers, Proposal
from tuner.suggesting.frozen_trials import StoredTrial
from tuner.training.process import runner
from tuner.training.reproducibility import environment, seeding
from tuner.training.worker.trial_worker import TrialWorker


@dataclass(frozen=True)
class LocalResult:
    """The result of `tuner.run_local`.

    Attributes:
        reports: The metrics of each `trial.report` call, in order.
        digest: The SHA-256 of the tracked modules' final tensors, or None if no module was tracked.
        report_steps: The number of completed steps at each report.
        files: The contents of each file from `trial.save`, by name.

    Example:
        >>> import tuner
        >>> tuner.run_local(lambda trial: trial.report(loss=0.5), {})
        LocalResult(reports=[{'loss': 0.5}], digest=None, report_steps=[0], files={})
    """

    reports: list[Metrics]
    digest: str | None
    report_steps: list[int]
    files: dict[str, bytes]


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
    deterministic: bool = True,
    repeat: int = 0,
) -> LocalResult:
    """Run a training function in this process, on one worker, without a service.

    With the same parameters, seed and settings, the result equals that of a trial in a sweep. Nothing is
    pruned, and no checkpoint is written. The global random generators and torch's thread count are restored
    afterwards.

    Args:
        train: The training function. It is called with a `tuner.Trial`.
        params: The hyperparameters, which become `trial.params`. An Optuna objective gets these when it
            asks for them, and any others at random.
        seed: The trial's seed.
        shards: The number of shards that each batch is cut into.
        threads: The number of torch threads, like `workers.cpus` in a sweep file.
        device: The value of `trial.device`, such as "cpu" or "cuda:0".
        sync: The sweep file's `sync` section, such as `{"type": "local_sgd", "period": 8}`. The default is
            all-reduce.
        shard_optimizer: Whether to shard the optimizer's state (ZeRO stage 1). It does not change the result.
        noise_scale: Whether to add the gradient noise scale to the reports.
        adaptive_batch: The sweep file's `adaptive_batch` section, such as `{"max": 512}`.
        deterministic: Whether a GPU must use deterministic algorithms, as in a sweep file.
        repeat: The value of `trial.repeat`.

    Returns:
        The trial's reports, digest and saved files.

    Raises:
        InputError: `shards` or `threads` is not a positive integer, or a method's settings are invalid.
        TrainingError: `train` misuses the training API, or `device` is a GPU and torch finds none.
        Exception: Any exception from `train` propagates to the caller.

    Example:
        >>> import tuner
        >>> def train(trial):
        ...     trial.report(loss=(trial.params["x"] - 2) ** 2)
        >>> tuner.run_local(train, {"x": 5}).reports
        [{'loss': 9}]
    """
    for name, value in (("shards", shards), ("threads", threads)):
        if not isinstance(value, int) or value < 1:
            raise InputError(f"{name} must be a whole number, 1 or more, not {value!r}")
    keys: dict[str, Any] = {"shards": shards, "shard_optimizer": shard_optimizer, "noise_scale": noise_scale}
    for name, section in (("sync", sync or {}), ("adaptive_batch", adaptive_batch)):
        keys[name] = dict(section) if isinstance(section, Mapping) else section
    channel = _LocalChannel()
    methods = load_methods(keys)
    job = Job(
        0,
        seed,
        dict(params),
        shards,
        threads,
        str(device),
        methods=methods,
        deterministic=deterministic,
        repeat=repeat,
        answers=Answers(Proposal(fixed=plain_data.as_json(dict(params))), seed),
    )
    with environment.applied(job), seeding.preserved(), cached.folder_set(None):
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
        elif isinstance(event, Warned):
            warnings.warn(event.text, stacklevel=1)

    def set_step(self, steps: int) -> None:
        pass

    def command(self, *, wait: bool) -> Command | None:
        return None

    def verdict(self) -> Verdict:
        return Verdict(pruned=False)

    def other_trials(self) -> list[StoredTrial]:
        return []

    @contextmanager
    def file(self, name: str, checksum: int | None = None) -> Iterator[BinaryIO]:
        buffer = io.BytesIO()
        yield buffer
        self.files[name] = buffer.getvalue()

    def write_to_storage(self, write: Callable[[], None]) -> None:
        write()
