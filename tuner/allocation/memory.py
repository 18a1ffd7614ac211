"""Decides which workers fit the nodes' memory, and which trials must stop when it runs out.

All amounts are in bytes. Two rules keep a sweep from waiting for memory that may never be free. Small trials
always start. And any trial starts on one of the largest nodes once no other large trial is there.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from tuner.allocation.model import Nodes
from tuner.sizes import MIB

SMALL = 100 * MIB
_MAX_MARGIN, _MARGIN_SHARE = 256 * MIB, 1 / 16
_AS_LARGE = 0.95  # machines of one type differ a little


@dataclass(frozen=True)
class NodeMemory:
    machine: int  # within the cgroup's limit
    others: int  # that the service and other programs take
    setting: int | None = None  # TUNER_MEMORY
    kills_whole_cgroup: bool = False

    @property
    def total(self) -> int:
        return min(self.machine, self.setting or self.machine)

    @property
    def room(self) -> int:
        """What the trials may take together. The margin is for what they allocate between two readings."""
        margin = min(_MAX_MARGIN, int(self.machine * _MARGIN_SHARE))
        return max(0, min(self.total, self.machine - self.others - margin))

    @property
    def limit(self) -> float:
        """Above this even the only trial is stopped. Below it, that is left to the kernel: it may yet fit."""
        return self.room if self.kills_whole_cgroup else self.setting or math.inf


class Status(Enum):
    RUNNING = auto()
    PREEMPTED = auto()  # suspended, and waits only for slots
    DORMANT = auto()  # it waits at a rung or a user has paused it, so it may never be wanted again
    ENDING = auto()


@dataclass(frozen=True, slots=True)
class Holder:
    """One worker of a trial."""

    trial: int  # higher for one that started later
    node: str
    used: float
    need: float
    since: float  # any number that rises with time
    status: Status = Status.RUNNING
    promise: tuple[float, ...] = ()  # the lowest is dropped first

    @property
    def expected(self) -> float:
        return self.used if self.status in (Status.DORMANT, Status.ENDING) else max(self.used, self.need)


class Awaited(NamedTuple):
    """What the sweep that has waited longest needs. Later trials leave that much, so that its turn comes."""

    node: str
    need: float
    since: float


class Account:
    """A node that is missing from `nodes` has not been measured yet, and takes one large trial."""

    def __init__(
        self, nodes: Mapping[str, NodeMemory], holders: Iterable[Holder], awaited: Awaited | None = None
    ) -> None:
        self._nodes, self._awaited = nodes, awaited
        self._holders: dict[str, list[Holder]] = defaultdict(list)
        for holder in holders:
            self._holders[holder.node].append(holder)

    def count(self, node: str, need: float, *, may_drop: bool = True) -> float:
        """Return how many more such workers fit. With `may_drop`, dormant trials make way for them."""
        holders = [each for each in self._holders[node] if not may_drop or each.status is not Status.DORMANT]
        awaited = self._awaited_on(node)
        if any(each.expected == math.inf for each in holders) or (awaited and awaited.need == math.inf):
            return 0
        if need <= SMALL:
            return math.inf
        room = self._nodes[node].room if node in self._nodes else 0
        taken = sum(each.expected for each in holders)
        if awaited:
            taken = max(taken, awaited.need + sum(e.expected for e in holders if e.since >= awaited.since))
        return max(0, room - taken) // need

    def place(self, need: float, workers: int, free: Mapping[str, int], eligible: Mapping[str, int]) -> Nodes:
        """Return a node for each worker of a new trial, or ().

        `free` has the count of workers that each node has slots for now, in order of preference. `eligible`
        has that count for each empty node on which the trial may run.
        """
        counts, lacking = {}, workers
        for node in free:
            if node in eligible and lacking:
                counts[node] = int(min(free[node], self.count(node, need), lacking))
                lacking -= counts[node]
        if lacking:
            largest = self.largest(eligible, workers)
            counts |= {node: free[node] for node in counts if node in largest and self._is_vacant(node, need)}
        nodes = tuple(node for node, count in counts.items() for _ in range(min(count, workers)))[:workers]
        return nodes if len(nodes) == workers else ()

    def holds(self, nodes: Iterable[str], need: float, *, may_drop: bool = True) -> bool:
        return all(self.count(node, need, may_drop=may_drop) >= n for node, n in Counter(nodes).items())

    def add(self, nodes: Iterable[str], need: float) -> None:
        for node in nodes:
            self._holders[node].append(Holder(0, node, 0, need, math.inf))

    def largest(self, eligible: Mapping[str, int], workers: int) -> set[str]:
        """The nodes with the most memory, or all if those have too few slots for the trial."""
        totals = {node: self._nodes[node].total for node in eligible if node in self._nodes}
        most = max(totals.values(), default=0)
        nodes = {node for node in eligible if totals.get(node, most) >= most * _AS_LARGE}
        return nodes if sum(eligible[node] for node in nodes) >= workers else set(eligible)

    def is_overbooked(self, node: str) -> bool:
        active = (each.expected for each in self._holders[node] if each.status is not Status.DORMANT)
        return node in self._nodes and sum(active) > self._nodes[node].room

    def to_stop(self, node: str) -> Iterator[Holder]:
        """Yield trials: dormant ones for what the others will need, then others for what they take now."""
        memory, staying = self._nodes[node], [e for e in self._holders[node] if e.status is not Status.ENDING]
        while holder := _next_to_stop(memory, staying):
            staying = [each for each in staying if each.trial != holder.trial]
            yield holder

    def _awaited_on(self, node: str) -> Awaited | None:
        return self._awaited if self._awaited and self._awaited.node == node else None

    def _is_vacant(self, node: str, need: float) -> bool:
        others = (each for each in self._holders[node] if each.status is not Status.DORMANT)
        return not self._awaited_on(node) and all(e.expected <= SMALL and need < math.inf for e in others)


def _next_to_stop(memory: NodeMemory, holders: list[Holder]) -> Holder | None:
    dormant = [each for each in holders if each.status is Status.DORMANT]
    if dormant and sum(each.expected for each in holders) > memory.room:
        return min(dormant, key=lambda each: each.promise)
    used = sum(each.used for each in holders)
    if used <= memory.room:
        return None
    # The oldest trial goes on, so that some trial always gets to its end.
    measured = (each for each in holders if each.used)
    ordered = sorted(measured, key=lambda each: (each.status is Status.PREEMPTED, each.trial))
    large = [each for each in ordered if each.expected > SMALL]
    if large and large[-1].trial != large[0].trial:
        return large[-1]
    small = [each for each in ordered if each.expected <= SMALL]
    is_over_limit = used > memory.limit
    if small and (large or is_over_limit) and sum(each.used for each in large) <= memory.room:
        return small[-1]
    return large[0] if is_over_limit else None
