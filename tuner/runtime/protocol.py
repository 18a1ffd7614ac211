"""The messages between a trial's processes and whatever directs them.

The leader is a trial's first worker. It stays for as long as the trial runs, and it alone reports,
saves checkpoints and takes orders about the group. The others follow it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from tuner.metrics import Metrics
from tuner.runtime.methods import Methods

# Seeding, data order, shard cuts and summation order. Whatever changes a trial's bits needs a new
# version, and trials that began under an old one must go on getting the old behaviour.
NUMERICS = 1


@dataclass(frozen=True)
class Job:
    """One worker's part in one trial."""

    number: int
    seed: int
    params: dict[str, Any]
    shards: int
    threads: int = 1
    device: str = "cpu"
    metric: str | None = None
    rungs: Sequence[int] = ()  # counts of reports that hold the metric
    generations: Sequence[int] = ()  # the same: the trial pauses there, at the end of the step
    folder: Path | None = None  # for checkpoints; without it, none are saved
    checkpoint: str | None = None  # the file in `folder` to resume from
    inherited_at: int | None = None  # the checkpoint is another trial's, and this is our next report's index
    leads: bool = True
    waits_for_peers: bool = False  # take no step before the first order
    waits_at: tuple[int, ...] = ()  # nor the next one, after any of these counts of steps
    abridged: int | None = None  # for `tuner verify`: at most this many steps, in short epochs, each traced
    nccl: bool = False
    host: str = "127.0.0.1"
    methods: Methods = field(default_factory=Methods)


@dataclass(frozen=True)
class Launch:
    """A job, and where its function is to be found."""

    job: Job
    entrypoint: str  # or with a `command`, its program
    entry_file: str | None
    archive: Path | None
    code: Path  # where the archive is unpacked: the working directory
    command: Sequence[str] = ()
    scratch: Path | None = None


# Orders


@dataclass(frozen=True)
class Regroup:
    """To the leader: the first `keep` workers stay, and joiners fill the group up to `size`."""

    generation: int
    keep: int
    size: int


@dataclass(frozen=True)
class Join:
    generation: int
    rank: int
    size: int
    address: tuple[str, int]


@dataclass(frozen=True)
class Halt:
    """To the leader: save a checkpoint before the next step, and end."""


@dataclass(frozen=True)
class Save:
    """From the leader to its followers: a checkpoint is due, and needs what they hold."""


@dataclass(frozen=True)
class Verdict:
    pruned: bool


Command = Regroup | Join | Halt | Save | Verdict

# Notices


@dataclass(frozen=True)
class Forked:
    """The process exists."""


@dataclass(frozen=True)
class Ready:
    """Set-up is over. The leader also says where joiners can meet it, and what lies ahead."""

    address: tuple[str, int] | None = None
    set_up_seconds: float = 0.0
    last_step: int | None = None  # unknown for a loader without a length


@dataclass(frozen=True)
class Timed:
    workers: int
    step_seconds: float


@dataclass(frozen=True)
class Communicated:
    """Since the last such notice: what all workers sent each other, and the leader's time in exchanges."""

    bytes_sent: int
    seconds: float


@dataclass(frozen=True)
class BatchGrown:
    step: int
    before: int
    size: int
    noise_scale: float
    last_step: int | None


@dataclass(frozen=True)
class Waiting:
    """The leader is at one of its job's `waits_at`."""

    step: int


@dataclass(frozen=True)
class Regrouped:
    step: int
    stall_seconds: float


@dataclass(frozen=True)
class Reported:
    """With `rung`, a count of reports that hold the sweep's metric, the leader awaits a verdict."""

    index: int
    step: int
    metrics: Metrics
    rung: int | None = None


@dataclass(frozen=True)
class Saved:
    checkpoint: str


@dataclass(frozen=True)
class Stored:
    """`trial.save` has written this file."""

    name: str
    size: int


@dataclass(frozen=True)
class Conditions:
    """Library versions, device and threads."""

    values: dict[str, str | int]


@dataclass(frozen=True)
class Suspect:
    """A variable of the user's that seems to carry state, and is not tracked."""

    name: str
    kind: str
    is_generator: bool


@dataclass(frozen=True)
class Traced:
    step: int
    hashes: dict[str, int]
    suspects: list[Suspect]


@dataclass(frozen=True)
class LoopEnded:
    """The leader goes on alone."""


class Outcome(StrEnum):
    COMPLETED = "completed"
    PRUNED = "pruned"
    PAUSED = "paused"
    CANCELLED = "cancelled"
    FAILED = "failed"
    LOST = "lost"  # a process went away through no fault of the trial's code


@dataclass(frozen=True)
class Ended:
    outcome: Outcome
    step: int | None = None
    checkpoint: str | None = None
    digest: str | None = None
    error: str | None = None
    generation: int | None = None  # it has paused at this one of its job's `generations`


@dataclass(frozen=True)
class Progress:
    step: int


@dataclass(frozen=True)
class Output:
    text: str


@dataclass(frozen=True)
class Exited:
    """The process is gone. A negative code is the signal that killed it. With None, its whole worker is."""

    code: int | None
    cause: str | None = None


Event = (
    Conditions
    | Forked
    | Ready
    | Timed
    | Communicated
    | BatchGrown
    | Waiting
    | Regrouped
    | Reported
    | Saved
    | Stored
    | Traced
    | LoopEnded
    | Ended
    | Progress
    | Output
    | Exited
)
