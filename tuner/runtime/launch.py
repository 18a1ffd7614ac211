"""What a trial's process is given when it starts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tuner.artifacts.secrets import Sealed
from tuner.machine import Origin
from tuner.metrics import Bound, Metrics, Objective
from tuner.runtime import macros
from tuner.runtime.methods import Methods
from tuner.runtime.protocol import Splitting
from tuner.suggesting.answers import Answers

# The version of seeding, data order, shard cuts and summation order. A change to a trial's bits needs a
# new version. A trial keeps the version that it began with, in `Job.numerics`.
NUMERICS = 1

# cuBLAS, and FlashAttention's backward pass, are deterministic only with these. An import may read them.
DETERMINISTIC_VARIABLES = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", "FLASH_ATTENTION_DETERMINISTIC": "1"}


class StudyFacts(NamedTuple):
    """What an objective can read about its place in an Optuna study."""

    name: str
    number: int
    study_attributes: dict[str, Any]
    attributes: dict[str, Any]  # with which the trial was enqueued


class Import(NamedTuple):
    """An import statement, as the arguments that it gives to `__import__`."""

    module: str
    names: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"from {self.module} import {', '.join(self.names)}" if self.names else f"import {self.module}"


@dataclass(frozen=True)
class Job:
    """What one process is to do in one trial."""

    number: int
    seed: int
    params: dict[str, Any]
    shards: int
    threads: int = 1
    device: str = "cpu"
    metric: str | None = None
    rungs: Sequence[int] = ()  # wait for a verdict after this many reports of the metric
    generations: Sequence[int] = ()  # pause at the end of the step after this many reports of the metric
    folder: Path | None = None  # for checkpoints; without it, none are saved
    storage: Path | None = None  # the storage's root, if `folder` lies in it and is no temporary copy
    checkpoint: str | None = None  # the file in `folder` to resume from
    inherited_at: int | None = None  # if the checkpoint is another trial's: the index of our next report
    leads: bool = True
    leaders_data: dict[str, int] | None = None  # for a follower: the hashes that its loader must have
    leaders_device: str | None = None  # for a follower: the model that its GPU must be
    leaders_calls: dict[str, bytes] | None = None  # for a follower: see `Called`
    waits_for_peers: bool = False  # take no step before the first command
    waits_at: tuple[int, ...] = ()  # also wait for a command after each of these counts of steps
    abridged: int | None = None  # for `tuner verify`: at most this many steps, in short epochs, each traced
    nccl: bool = False  # allowed: the workers use it only if no two of them share a GPU
    deterministic: bool = True  # on a GPU, refuse operations that have no deterministic version
    host: str = "127.0.0.1"
    methods: Methods = field(default_factory=Methods)
    numerics: int = NUMERICS
    pattern: str | None = None  # finds the metric in a script's line
    repeat: int = 0
    objectives: tuple[Objective, ...] = ()  # by default `metric` alone, to be minimized
    bounds: tuple[Bound, ...] = ()
    has_auto_rungs: bool = False  # at which a value stands for all reports since the rung before
    waits_at_rungs: bool = False  # a verdict may be to wait, so the leader says whether it could
    is_fork: bool = False
    is_resumable: bool = False  # the program saves and loads its own checkpoints
    earlier_reports: tuple[Metrics, ...] = ()  # of a resumable trial that goes on
    earlier_steps: tuple[int, ...] = ()  # of those reports
    earlier_value: float | None = None  # by which that trial counts so far
    passed_rung: int = 0  # the highest at which that trial was told to go on
    process: int = 0  # tells a trial's followers apart
    splitting: Splitting | None = None  # for a follower that computes shards of the leader's calls
    states_shards: bool = False  # the sweep does, so each such call has that many, also under BatchNorm
    answers: Answers = field(default_factory=Answers)  # to `suggest_*`
    rungs_if_asked: Sequence[int] = ()  # that the sweep takes on once an objective calls `should_prune`
    study: StudyFacts | None = None

    @property
    def stated_names(self) -> list[str]:
        """The metrics that the sweep file names."""
        return [self.metric or "", *(o.name for o in self.objectives), *(b.name for b in self.bounds)]


@dataclass(frozen=True)
class Launch:
    """A job, and where its function is to be found."""

    job: Job
    entrypoint: str  # or with a `command`, its program
    entry_file: str | None
    archive: Path | None
    code: Path  # where the archive is unpacked: the working directory, unless the trial has its own
    command: Sequence[str] = ()
    scratch: Path | None = None
    cache: Path | None = None  # the folder for the sweep's `tuner.cached` results on this node
    preload: bool = True
    records_imports: bool = False  # so that this worker can preload them for later trials
    has_own_folder: bool = False
    origin: Origin | None = None
    env: dict[str, str] = field(default_factory=dict)
    sealed_secrets: Sealed | None = None  # the worker decrypts them into `secrets`
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    is_elastic: bool = False  # the calls of its models are split
    share: Sequence[str] = ()  # the project's folders that all trials have in common
    shared_root: Path | None = None  # holds those, if neither the project nor the code is common to workers
    has_run: bool = False  # so it may have left files
    resumes: bool = False  # it goes on in its folder, as it left that
    saved_files: Sequence[str] = ()  # the names that it has given to `trial.save` in earlier runs

    @property
    def program(self) -> "Program":
        preload = self.preload and (not self.command or macros.python_words(self.command) > 0)
        job, is_script = self.job, bool(self.command)
        return Program(
            self.code,
            self.entrypoint,
            self.entry_file,
            is_script,
            preload,
            job.device,
            job.threads,
            self.origin.local_folder if self.origin else None,
            self.env | self.secrets,
            self.is_elastic,
            job.device != "cpu" and job.deterministic,
        )


@dataclass(frozen=True)
class Program:
    """The part of a launch that a sweep template depends on. It is the same for a whole sweep."""

    code: Path
    entrypoint: str
    entry_file: str | None
    is_script: bool
    preload: bool
    device: str
    threads: int
    local_folder: Path | None = None  # the submitter's, if it is on this machine
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    is_elastic: bool = False
    has_deterministic_gpu: bool = False
    imports: tuple[Import, ...] | None = field(default=None, compare=False)  # once a trial has recorded them

    @property
    def has_own_process(self) -> bool:
        """An elastic script runs in the trial's process instead, as a function does."""
        return self.is_script and not self.is_elastic
