"""What the coordinator, the Tune experiments and their trials' directors tell each other."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.resources import Resources
from tuner.runtime.protocol import Event, Launch
from tuner.runtime.worker_group import Resized
from tuner.settings import Settings
from tuner.spec.sweep import SweepSpec
from tuner.states import Request, State

COORDINATOR = "tuner-coordinator"

# Ray's actor handles have no static type that knows their methods.
Actor = Any


@dataclass(frozen=True)
class EngineConfig:
    nodes: dict[str, Resources]  # by Ray's id; none for a cluster that others run
    settings: Settings
    tenure: str
    scratch: Path
    environment: dict[str, str] | None = field(repr=False)  # for users' code; without it, each node's own
    nursery: Path | None  # of fork servers for one CPU and no GPU, with that environment


@dataclass(frozen=True)
class Kind:
    """Workers of one kind can stand in for each other."""

    size: Resources
    requirements: tuple[str, ...] = ()


@dataclass(frozen=True)
class Seat:
    """The right to run one process on one worker. Numbers only rise, so a worker can refuse a stale one."""

    number: int
    worker: Actor
    size: Resources
    node: str


@dataclass(frozen=True)
class Terms:
    """What a trial may use and should do. The first seat is the leader's."""

    seats: tuple[Seat, ...]
    reason: str
    request: Request = Request.RUN
    tune_iteration: int | None = None  # of the Tune result on which the scheduler granted these


@dataclass(frozen=True)
class Standing:
    terms: Terms
    verdicts: dict[int, bool]  # by rung: whether the trial is pruned there


@dataclass(frozen=True)
class Briefing:
    lease: int
    launch: Launch
    standing: Standing


@dataclass(frozen=True)
class Judged:
    trial_id: str
    rung: int
    value: float


@dataclass(frozen=True)
class Observation:
    """A trial as a search sees it."""

    number: int
    params: dict[str, Any]
    state: State
    score: float | None  # higher is better, and NaN is None
    reports: int


@dataclass(frozen=True)
class Generation:
    """Trials that have all paused after this many reports of the metric."""

    reports: int
    members: list[Observation]


@dataclass(frozen=True)
class Inheritance:
    """By the trials' numbers."""

    heir: int
    donor: int
    params: dict[str, Any]


@dataclass(frozen=True)
class History:
    """All that a Tune experiment needs to carry a sweep on from where SQL has it."""

    sweep_id: str
    spec: SweepSpec
    created: int
    trials: list[Observation]  # none for a grid, which needs only their count
    judged: list[Judged]


@dataclass(frozen=True)
class Admission:
    """Workers are set aside: for this trial, or with no `trial_id` for the searcher's next."""

    lease: int
    trial_id: str | None


Entry = Event | Resized
