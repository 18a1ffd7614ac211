"""Runs one search over one table on a virtual clock. Each trial has one slot, and searching is free."""

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from searching.tables import Array, Table

TRAININGS = 24  # the budget, in whole trainings of a median row


class Plan(NamedTuple):
    slots: int
    summary: str = "best"  # or "last"
    start_cost: float = 0.0  # of starting or resuming a trial, in its own reports
    trials: int | None = None  # with this, a search has no budget, and runs until these have ended
    stops_at_target: bool = True
    can_wait: bool = True  # false for a trial that keeps its GPU and has no checkpoint


class Run(NamedTuple):
    time: float  # until a report reaches the target, in whole trainings. A miss counts as the budget
    reached: bool
    best_final: float  # of the trials that completed
    work: float  # in whole trainings


class Rows:
    """Gives each proposal the nearest row, by default of those that have not been tried."""

    def __init__(self, table: Table, *, are_distinct: bool = True) -> None:
        self._points, self._are_distinct, self.taken = table.points, are_distinct, list[int]()

    def take(self, proposal: Sequence[float]) -> Array:
        """Return the row's own parameters, which are what the searcher is told."""
        distances = ((self._points - proposal) ** 2).sum(axis=1)
        distances[self.taken if self._are_distinct else []] = np.inf
        self.taken.append(int(distances.argmin()))
        point: Array = self._points[self.taken[-1]]
        return point


class Tuner(Protocol):
    """Trials are numbered in the order in which they take their rows."""

    rows: Rows

    def next_trial(self) -> int | None:
        """Return the trial for a free slot: a new one, or one that has been suspended."""

    def report(self, number: int, reports: int, score: float, is_last: bool) -> bool:
        """Return whether the trial keeps its slot."""


def run(tuner: Tuner, table: Table, plan: Plan) -> Run:
    budget = math.inf if plan.trials else TRAININGS * table.reports / plan.slots
    now, work, reached_at, best_final = 0.0, 0.0, math.inf, -math.inf
    running: list[tuple[float, int]] = []  # the time of each trial's next report
    made: dict[int, int] = {}

    def train(number: int, reports: float) -> None:
        nonlocal work
        work += (time := reports * float(table.costs[tuner.rows.taken[number]]))
        heapq.heappush(running, (now + time, number))

    while True:
        while len(running) < plan.slots and (number := tuner.next_trial()) is not None:
            train(number, 1 + plan.start_cost)
        if not running or running[0][0] > budget:
            break
        now, number = heapq.heappop(running)
        reports = made[number] = made.get(number, 0) + 1
        score, is_last = float(table.scores[tuner.rows.taken[number], reports - 1]), reports == table.reports
        if is_last and score > best_final:
            best_final = score
        if score >= table.target:
            reached_at = min(now, reached_at)
            if plan.stops_at_target:
                break
        if tuner.report(number, reports, score, is_last) and not is_last:
            train(number, 1)
    time = min(reached_at, budget) * plan.slots / table.reports
    return Run(time, reached_at < math.inf, best_final, work / table.reports)
