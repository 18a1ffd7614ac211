"""The commands that a trial's processes receive, and the events that they send.

The leader is a trial's first process. It stays for as long as the trial runs. Only the leader reports
metrics, saves checkpoints and receives commands about the group. The other processes are followers.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from tuner.metrics import Counted, Metrics
from tuner.suggesting.frozen_trials import StoredTrial
from tuner.suggesting.ranges import Range

UNKNOWN_GPU = "a GPU that torch does not find"  # as the `device` in a script's conditions
MAX_LOG_LENGTH = 10_000_000  # in characters. A longer log loses its middle

# Requests to a fork server. Each is followed by a pickled `Program`.
FORK, RELEASE = b"fork", b"release"


@dataclass(frozen=True)
class Kill:
    """To a trial's runner."""

    has_grace: bool = False  # the trial first gets SIGTERM, and time to save its work


@dataclass(frozen=True)
class RendezvousAddress:
    """Where a lease's workers meet. The leader draws the secret, and each peer must prove that it has it."""

    host: str
    port: int
    secret: bytes = field(repr=False)


# Commands


@dataclass(frozen=True)
class Regroup:
    """To the leader: the first `keep` workers stay, and joiners fill the group up to `size`.

    The leader may answer a growth with `Declined`.
    """

    generation: int
    keep: int
    size: int
    is_required: bool = field(default=True, compare=False)  # the trial cannot go on at its present size


@dataclass(frozen=True)
class Follow:
    """To a leader that is `Splitting`: these processes are its followers now. It answers with `Regrouped`."""

    followers: tuple[int, ...]


@dataclass(frozen=True)
class Join:
    """To a follower that is ready: join the group at this rank."""

    generation: int
    rank: int
    size: int
    address: RendezvousAddress


@dataclass(frozen=True)
class Halt:
    """To the leader: save a checkpoint before the next step, and end."""

    is_optional: bool = False  # it could be suspended in place, so the leader may answer with `Declined`


@dataclass(frozen=True)
class Save:
    """From the leader to its followers: a checkpoint is due, so send your sharded state."""


@dataclass(frozen=True)
class Verdict:
    """To the leader: the decision at the rung where the leader waits."""

    pruned: bool
    waits: bool = False  # there is no decision yet, so save a checkpoint and end


@dataclass(frozen=True)
class OtherTrials:
    """To the leader: the answer to `AsksForTrials`."""

    trials: list[StoredTrial]


@dataclass(frozen=True)
class Suspend:
    """To the leader's runner: stop all its processes where they are. It answers with `Suspended`."""

    is_optional: bool = False  # it may answer with `NotSuspended`


@dataclass(frozen=True)
class Resume:
    """To the runner of a suspended leader, which answers with `Resumed`."""


Command = Regroup | Follow | Join | Halt | Save | Verdict | OtherTrials | Suspend | Resume

# Events


@dataclass(frozen=True)
class Forked:
    """The process exists."""


@dataclass(frozen=True)
class Ready:
    """Set-up is over, and a `Halt` now gives a checkpoint. Only the leader fills in the fields."""

    address: RendezvousAddress | None = None  # of a `trial.steps` loop, which followers run too
    set_up_seconds: float = 0.0
    last_step: int | None = None  # unknown for a loader without a length
    data: dict[str, int] | None = None  # hashes of its loader
    device: str | None = None  # its GPU's model, or "cpu"


@dataclass(frozen=True)
class Splitting:
    """The leader splits the calls of its models, until `LoopEnded` or a `trial.steps` loop.

    Its followers run none of the user's program, and may be killed at any time.
    """

    address: RendezvousAddress
    set_up_seconds: float = 0.0
    device: str = "cpu"  # as in `Ready`
    imports: tuple[str, ...] = ()  # the libraries' modules that the models need


@dataclass(frozen=True)
class NotSplit:
    """Why an elastic trial stays on one worker."""

    reason: str


@dataclass(frozen=True)
class Called:
    """How the leader's first shard called each tracked module. With that, a joiner warms up its GPU."""

    calls: dict[str, bytes]


@dataclass(frozen=True)
class Timed:
    """The recent time of a step on this many workers."""

    workers: int
    step_seconds: float


@dataclass(frozen=True)
class Communicated:
    """Since the last such event: what all workers sent each other, and the leader's time in exchanges."""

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
    """The group that `Regroup` or `Follow` asked for has begun its first step."""

    step: int
    stall_seconds: float
    transport: str = "Gloo"


@dataclass(frozen=True)
class Reported:
    index: int
    step: int
    metrics: Metrics
    # The objectives that count by neither their last report nor the sweep file's `summary: best`.
    counted: dict[str, Counted] = field(default_factory=dict)
    is_intermediate: bool = False  # an objective's, which may be another quantity than its result


@dataclass(frozen=True)
class Summarized:
    """The values by which the trial counts have changed without a report, after this many of them."""

    reports: int
    counted: dict[str, Counted]


@dataclass(frozen=True)
class Suggested:
    """An objective has asked for this parameter. `value` is a number, or the label of a choice."""

    name: str
    of_range: Range
    value: Any


@dataclass(frozen=True)
class Attributes:
    """From `set_user_attr`. They replace those of the same names."""

    values: dict[str, Any]


@dataclass(frozen=True)
class Implied:
    """What an objective has done implies these keys of the sweep file. What the sweep states stays.

    An `early_terminate` of None stands for the recommended rule.
    """

    keys: dict[str, Any]


@dataclass(frozen=True)
class StopsSweep:
    """An objective has called `study.stop`."""


@dataclass(frozen=True)
class AsksForTrials:
    """An objective reads its study's trials, and waits for `OtherTrials`."""


@dataclass(frozen=True)
class AtRung:
    """The leader waits for a `Verdict`. In a step loop it asks at the end of the step of report `index`."""

    index: int
    rung: int
    value: float
    is_feasible: bool
    can_wait: bool = False  # a checkpoint here would lose nothing


@dataclass(frozen=True)
class Saved:
    checkpoint: str
    reports: int | None = None  # how many it had made by then. None if no fork could go on from there


@dataclass(frozen=True)
class Stored:
    """The trial has given this file to `trial.save`."""

    name: str
    size: int
    checksum: int  # equal for equal contents


@dataclass(frozen=True)
class Kept:
    """The leader is gone. These files, with their sizes, replace those that earlier runs have left."""

    files: dict[str, int] = field(default_factory=dict)
    checksums: dict[str, int] = field(default_factory=dict)
    problem: str | None = None  # which files the storage could not take, and where they are
    has_folder: bool = False  # which must be removed once the trial cannot go on


@dataclass(frozen=True)
class Conditions:
    """Library versions, device and threads."""

    values: dict[str, str | int]


@dataclass(frozen=True)
class Imported:
    """The top-level modules that the trial has imported, and its `sys.path`. The worker makes `Packages`."""

    modules: frozenset[str]
    path: tuple[str, ...]


@dataclass(frozen=True)
class Packages:
    versions: dict[str, str]


@dataclass(frozen=True)
class Inexact:
    """The trial's result may depend on resizes, pauses or chance. The reason completes "not exact: ..."."""

    reason: str


@dataclass(frozen=True)
class RulesChanged:
    """The trial has resumed from an earlier release's checkpoint, and now computes differently."""

    step: int  # of the checkpoint. A `Progress` with a later one may arrive first
    reason: str


@dataclass(frozen=True)
class Warned:
    """A warning for the sweep. Its text is the same in all trials that have the same cause."""

    text: str


@dataclass(frozen=True)
class Tied:
    """The trial's result would depend on which shards a worker holds, so it must not grow."""

    reason: str

    @property
    def warning(self) -> str:
        return f"the trial is not given more workers, because {self.reason}"


@dataclass(frozen=True)
class Declined:
    """The leader goes on as it is, because the command would lose state or change the result."""

    command: Regroup | Halt
    reason: str


@dataclass(frozen=True)
class Suspended:
    """The leader and its descendants are stopped, and its worker can run another trial."""


@dataclass(frozen=True)
class NotSuspended:
    """The leader goes on, because it is not yet forked, or holds a lock that other trials may need."""


@dataclass(frozen=True)
class Resumed:
    """The leader and its descendants run again."""


@dataclass(frozen=True)
class Traced:
    step: int
    hashes: dict[str, int]


@dataclass(frozen=True)
class LoopEnded:
    """The step loop is over. The leader runs the rest of the function alone."""


@dataclass(frozen=True)
class Blocked:
    """The process waits for the storage, for this reason. None says that it waits no longer."""

    reason: str | None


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
    excused: bool = False  # a loss that does not count towards the trial's limit of losses
    fails_every_trial: bool = False  # the entrypoint cannot be imported, whatever the parameters
    rung: int | None = None  # it is suspended at this rung
    reports: int | None = None  # as in `Saved`
    could_not_connect: bool = False  # NCCL failed or hung as a group was formed
    gpu_share: float | None = None  # the most of a whole GPU's memory that was in use


@dataclass(frozen=True)
class Progress:
    step: int


@dataclass(frozen=True)
class Output:
    text: str


@dataclass(frozen=True)
class Exited:
    """The process is gone. A negative code is the signal that killed it.

    Without a code, its worker was lost or has given up on it, and `cause` may say why.
    """

    code: int | None
    cause: str | None = None
    excused: bool = False  # as in `Ended`


Event = (
    Conditions
    | Imported
    | Packages
    | Inexact
    | RulesChanged
    | Warned
    | Forked
    | Ready
    | Splitting
    | NotSplit
    | Called
    | Timed
    | Communicated
    | BatchGrown
    | Waiting
    | Regrouped
    | Reported
    | Summarized
    | Suggested
    | Attributes
    | Implied
    | StopsSweep
    | AsksForTrials
    | AtRung
    | Saved
    | Stored
    | Kept
    | Tied
    | Declined
    | Suspended
    | NotSuspended
    | Resumed
    | Traced
    | LoopEnded
    | Blocked
    | Ended
    | Progress
    | Output
    | Exited
)
