"""Times two running programs in turns, so that both meet the machine in the same state."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

from contest.journal import Journal
from serving import wait_for

_TURN_SECONDS = 1.0
_LAST_TURN_SECONDS = 0.2  # for a side that has made its steps, so that it misses no heartbeat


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
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        since = time.monotonic()
        try:
            yield
        finally:
            self.journal.note("continued", since=since)
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.resume()


def in_turns(ours: Contender, theirs: Contender, steps: int) -> tuple[list[float], list[float]]:
    """Return the times of that many steps of each. They have the same numbers, and so the same work."""
    # The steps that are under way began while both sides ran.
    first = max(len(each.step_seconds()) for each in (ours, theirs)) + 1
    timed = slice(first, first + steps)

    def has_enough_after_turn(running: Contender, other: Contender) -> bool:
        with other.stopped():
            has_enough = len(running.step_seconds()) >= timed.stop
            time.sleep(_LAST_TURN_SECONDS if has_enough else _TURN_SECONDS)
        return has_enough

    wait_for(lambda: has_enough_after_turn(ours, theirs) & has_enough_after_turn(theirs, ours), 600, every=0)
    return ours.step_seconds()[timed], theirs.step_seconds()[timed]
