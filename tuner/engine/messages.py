"""What the coordinator and the Tune experiments send each other."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tuner.resources import Resources
from tuner.settings import Settings
from tuner.spec.sweep import SweepSpec
from tuner.states import State
from tuner.suggesting.answers import Proposal
from tuner.suggesting.ranges import Range

COORDINATOR = "tuner-coordinator"  # the actor's name

# Ray's actor handles have no static type that knows their methods.
Actor = Any


@dataclass(frozen=True)
class EngineConfig:
    nodes: dict[str, Resources]  # by Ray's id; empty for an external cluster
    settings: Settings
    fencing_token: str
    scratch: Path
    environment: dict[str, str] | None = field(repr=False)  # for users' code; without it, each node's own
    defer_tune: bool = False  # whether the engine is ready before a Tune driver is


class RungScore(NamedTuple):
    rung: int
    score: float | None
    is_feasible: bool
    missed: bool  # it was outside the cut when it arrived


# What an objective was told, by name and in order, with the range that it gave if that is known.
Asked = dict[str, tuple[Any, Range | None]]


class Suggestion(NamedTuple):
    """What a new trial is created with."""

    params: dict[str, Any]  # those that the sweep states
    proposal: Proposal = Proposal()


@dataclass(frozen=True)
class Observation:
    """A trial as a search algorithm sees it. `params` has only those that the sweep states."""

    number: int
    params: dict[str, Any]
    state: State
    score: float | None  # higher is better, and NaN is None
    reports: int
    other_scores: tuple[float, ...] = ()  # in the further objectives, with NaN for a missing one
    excess: float | None = 0.0  # by how much it breaks the constraints. None if a metric is missing
    rungs: tuple[RungScore, ...] = ()
    latest_score: float | None = None  # only if `score` is that of its best report. It may be NaN
    asked: Asked = field(default_factory=dict)
    proposal: Proposal = field(default_factory=Proposal)


@dataclass(frozen=True)
class Generation:
    """The numbers of trials that have all paused after this many reports of the metric, under PBT."""

    reports: int
    trials: tuple[int, ...]


@dataclass(frozen=True)
class Inheritance:
    """The trial numbered `heir` goes on from the state of `donor`, with these parameters."""

    heir: int
    donor: int
    params: dict[str, Any]


@dataclass(frozen=True)
class History:
    """What `Suggestions` needs to go on with a sweep. It is read from SQL."""

    sweep_id: str
    spec: SweepSpec
    created: int
    trials: list[Observation]  # empty for a grid, which needs only their count
    warm_results: list[Observation] = field(default_factory=list)


@dataclass(frozen=True)
class Work:
    """What the coordinator needs from a sweep's Tune experiment at the moment."""

    leases: tuple[int, ...]  # each should have a Tune trial
    asking: tuple[int, ...]  # the leases whose Trainable has a prompt for the scheduler
    suggest_below: int  # parameters are wanted for all trial numbers below this one
    generation: Generation | None
    first_rung: int = 1  # results from before this report say too little to learn from
