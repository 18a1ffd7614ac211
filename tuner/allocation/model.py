"""The allocator's input and output."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from tuner.allocation.speed import Curve, Size
from tuner.resources import Resources

Nodes = tuple[str, ...]  # the node of each of a trial's workers, the leader's first
Devices = tuple[int, ...]  # for workers with a fraction of a GPU, the device of each. Otherwise empty


class Place(NamedTuple):
    """Where one worker runs. `Room` explains the numbers of devices."""

    node: str
    device: int | None = None


Places = tuple[Place, ...]


@dataclass(frozen=True, slots=True)
class Running:
    id: str
    nodes: Nodes
    resizable: bool = True
    pausable: bool = True  # by checkpoint or in place
    pinned: int | None = None
    curve: Curve | None = None
    timed: bool = False  # at its present size
    steps_left: float = math.inf
    score: float | None = None  # higher is better
    set_up_seconds: float = 0.0  # until a joining worker is of use
    stall_seconds: float = 0.0  # that a resize costs
    unchanged_seconds: float = math.inf  # since it started or was last resized
    max_workers: int | None = None  # its own limit, after a worker has failed to join it
    devices: Devices = ()
    confirmed: bool = True  # several timings agree on its step time at its present size
    reversals: int = 0  # this and the rest are from `Reversals`
    rejections: int = 0
    may_take_workers: bool = True
    leads: bool = False  # it is the best at its rung, so it may grow before new trials start
    restartable: bool = True  # a pause ends its processes, so it may resume on another node

    @property
    def places(self) -> Places:
        return places_of(self.nodes, self.devices)

    @property
    def size(self) -> Size:
        return size_on(self.nodes)


@dataclass(frozen=True, slots=True)
class Waiting:
    """A trial that has been created, and could run."""

    id: str
    pinned: int | None = None
    gpu_model: str | None = None  # it runs only on nodes with GPUs of this model
    node: str | None = None  # on which it is suspended in place

    @property
    def needs(self) -> str | None:
        """Why it cannot take just any free slot."""
        return self.node or self.gpu_model


@dataclass(frozen=True, slots=True)
class Tail:
    """The times that are needed to time-slice a sweep's last trials. All are in seconds."""

    seconds_left: Mapping[str, float]  # of each running and waiting trial, with any set-up still to come
    resume_seconds: Mapping[str, float]  # of the running trials that may be paused for this
    pause_seconds: float
    new_seconds: float  # of a trial that has yet to be created
    new_of_unknown_length: int = 0  # the count of new trials for which `new_seconds` may be far off
    has_swapped: bool = False  # if so, new trials start first, and then those with the most time left


@dataclass(frozen=True, slots=True)
class Demand:
    """One sweep. Its trials are listed in the order in which they keep or get their places."""

    id: str
    name: str
    each: Resources  # of one worker
    min_workers: int
    max_workers: int
    running: Sequence[Running] = ()
    waiting: Sequence[Waiting] = ()
    new: int = 0  # trials that it has yet to create
    concurrency: int | None = None
    weight: float = 1.0
    lead: float = 0.0  # how much more than its share it has had lately, from `TimeSlicer`
    favours_best: bool = False  # spare slots go to the best trial, and not to the one with most time left
    typical: Curve | None = None
    tail: Tail | None = None  # without it, the sweep's trials are not time-sliced


@dataclass(frozen=True, slots=True)
class Start:
    """Without `trial`, for the sweep's next new one."""

    sweep: str
    trial: str | None
    nodes: Nodes
    reason: str
    devices: Devices = ()


@dataclass(frozen=True, slots=True)
class Change:
    """Workers that stay keep their places in `nodes`. With none, the trial pauses until its next turn."""

    sweep: str
    trial: str
    nodes: Nodes
    reason: str
    devices: Devices = ()
    is_swap: bool = False  # it pauses for one of the last trials of its own sweep


@dataclass(frozen=True, slots=True)
class Budget:
    """How many workers one sweep may have in all, with what is needed to divide them among its trials."""

    sweep: Demand
    workers: int
    per_node: int  # the most workers that any node has room for
    most_starts: int  # of trials that are not running
    immovable_first: bool  # trials that cannot be paused keep their workers, whatever else is claimed


@dataclass(frozen=True, slots=True)
class Allocation:
    changes: list[Change] = field(default_factory=list)
    starts: list[Start] = field(default_factory=list)
    wanting: frozenset[str] = frozenset()  # the sweeps that could use more than they get
    budgets: dict[str, Budget] = field(default_factory=dict)  # by sweep
    sizes: dict[str, int] = field(default_factory=dict)  # granted to each running trial, before placement


def places_of(nodes: Sequence[str], devices: Sequence[int]) -> Places:
    return tuple(map(Place._make, zip_longest(nodes, devices)))


def nodes_of(places: Sequence[Place]) -> Nodes:
    return tuple(place.node for place in places)


def devices_of(places: Sequence[Place]) -> Devices:
    return tuple(place.device for place in places if place.device is not None)


def size_on(nodes: Nodes) -> Size:
    return Size(len(nodes), nodes.count(nodes[0]) < len(nodes))
