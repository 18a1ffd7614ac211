"""Times two running programs in turns, so that both meet the machine in the same state."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

from contest.journal import Journal
from serving import wait_for

_TURN_SECONDS = 1.0


@dataclass(frozen=True)
class Contender:
    process: psutil.Process
    journal: Journal

    def step_seconds(self) -> list[float]:
        return [seconds for _, seconds in self.journal.step_seconds(0)]

    @contextmanager
    def stopped(self) -> Iterator[None]:
        family = [*self.process.children(recursive=True), self.process]
        for process in family:
            process.suspend()
        since = time.monotonic()
        try:
            yield
        finally:
            self.journal.note("continued", since=since)
            for process in family:
                process.resume()


def in_turns(ours: Contender, theirs: Contender, steps: int) -> tuple[list[float], list[float]]:
    """Return the times of that many steps of each. They have the same numbers, and so the same work."""
    # The steps that are under way began while both sides ran.
    first = max(len(each.step_seconds()) for each in (ours, theirs)) + 1
    timed = slice(first, first + steps)

    def enough_after_a_turn_each() -> bool:
        with theirs.stopped():
            time.sleep(_TURN_SECONDS)
        with ours.stopped():
            time.sleep(_TURN_SECONDS)
            return all(len(each.step_seconds()) >= timed.stop for each in (ours, theirs))

    wait_for(enough_after_a_turn_each, 600, every=0)
    return ours.step_seconds()[timed], theirs.step_seconds()[timed]
