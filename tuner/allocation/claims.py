"""How one sweep spends its share: a sequence of claims for workers, the most pressing first."""

import heapq
import math
from collections.abc import Generator, Iterator
from itertools import chain, islice, repeat
from typing import NamedTuple

from tuner.allocation.model import Demand, Places, Running, Waiting
from tuner.allocation.sizing import Sizing, is_past_cooldown

# A worker moves between two trials only if the other has this much more time left, and not soon after a move.
# The margin is applied once more for each time that either trial has reversed a change of size.
_MARGIN = 1.3
_MAX_REVERSALS_COUNTED = 4


class Claim(NamedTuple):
    workers: int
    held: bool  # a running trial has them now
    places: Places = ()  # for fractions of a GPU, where it has the first of them


class Claims:
    """One sweep's claims, and what it has been granted so far. Each generator is told whether a claim fit."""

    def __init__(self, sweep: Demand, sizing: Sizing, most_starts: int) -> None:
        self.sweep = sweep
        self.sizing = sizing
        self.sizes: dict[str, int] = {}  # of the running trials that go on
        self.starts: list[tuple[Waiting | None, int]] = []
        self.wanting = False
        room = math.inf if sweep.concurrency is None else max(0, sweep.concurrency - len(sweep.running))
        self._most_starts = int(min(most_starts, room))

    def least_kept(self, trial: Running) -> int:
        """How many of its workers a trial keeps in any case, if it goes on."""
        held = len(trial.nodes)
        return min(held, trial.pinned or self.sweep.min_workers) if trial.resizable else held

    def pins(self) -> Generator[Claim, bool, None]:
        """Claim the workers that pinned trials still lack, as far as there is room."""
        for trial in self.sweep.running:
            while trial.pinned and trial.resizable and self.sizes[trial.id] < trial.pinned:
                if not (yield Claim(1, False)):
                    break
                self.sizes[trial.id] += 1
        for waiting in self.sweep.waiting:
            if waiting.pinned and len(self.starts) < self._most_starts:
                for workers in range(waiting.pinned, self.sweep.min_workers - 1, -1):
                    if (yield Claim(workers, False)):
                        self.starts.append((waiting, workers))
                        break

    def rest(self) -> Generator[Claim, bool, None]:
        """Claim workers for running trials, leading ones, waiting ones, new ones, and then for growth."""
        sweep = self.sweep
        for trial in sorted(sweep.running, key=lambda trial: trial.pausable):
            if trial.id not in self.sizes:
                workers = self.least_kept(trial)
                if (yield Claim(workers, True, _shared_places(trial, 0))):
                    self.sizes[trial.id] = workers
        flexible = [t for t in sweep.running if t.resizable and not t.pinned and t.id in self.sizes]
        for trial in flexible:  # one that has lost a follower, or was suspended, may have too few
            if (least := min(sweep.min_workers, trial.max_workers or sweep.min_workers)) > self.sizes[
                trial.id
            ]:
                yield from self._grow(trial, least)
        if len(self.sizes) == len(sweep.running) and (queue := self._queue()) is not None:
            for trial in flexible:
                if (efficient := self.sizing.most_efficient_size(trial)) > sweep.min_workers:
                    yield from self._grow(trial, efficient)
            if (yield from self._grow_leading(flexible)):
                yield from self._start(queue)
        if not self.wanting or sweep.min_workers > 1:  # else not even one more worker fits
            yield from self._spare(flexible)

    def _grow_leading(self, trials: list[Running]) -> Generator[Claim, bool, bool]:
        """Returns False if one still lacks workers. The slots that become free are then kept for it."""
        for trial in sorted((trial for trial in trials if trial.leads), key=lambda trial: -len(trial.nodes)):
            for workers in self.sizing.sizes_for_leading(trial):
                if workers > self.sizes[trial.id] and not (yield from self._grow(trial, workers)):
                    return False
        return True

    def _queue(self) -> Iterator[Waiting | None] | None:
        unpinned = [waiting for waiting in self.sweep.waiting if not waiting.pinned]
        count = min(len(unpinned) + self.sweep.new, self._most_starts - len(self.starts))
        if count <= 0:
            return None
        if (tail := self.sweep.tail) and tail.has_swapped:
            unpinned.sort(key=lambda waiting: -tail.seconds_left[waiting.id])
            return islice(chain(repeat(None, self.sweep.new), unpinned), count)
        return islice(chain(unpinned, repeat(None)), count)

    def _start(self, queue: Iterator[Waiting | None]) -> Generator[Claim, bool, None]:
        sizes = sorted({self.sizing.most_efficient_size(None), self.sweep.min_workers})
        for waiting in queue:
            while not (yield Claim(sizes[-1], False)):
                sizes.pop()
                if not sizes:
                    return
            self.starts.append((waiting, sizes[-1]))

    def _spare(self, trials: list[Running]) -> Generator[Claim, bool, None]:
        growths = [
            growth for order, trial in enumerate(trials) if (growth := self._next_growth(trial, order))
        ]
        heapq.heapify(growths)
        while growths:
            _, order, workers = heapq.heappop(growths)
            trial, before = trials[order], self.sizes[trials[order].id]
            if (yield from self._grow(trial, workers)):
                if growth := self._next_growth(trial, order):
                    heapq.heappush(growths, growth)
            elif workers - before == 1:
                return

    def _grow(self, trial: Running, workers: int) -> Generator[Claim, bool, bool]:
        before = self.sizes[trial.id]
        granted = yield Claim(workers - before, workers <= len(trial.nodes), _shared_places(trial, before))
        if granted:
            self.sizes[trial.id] = workers
        return granted

    def _next_growth(self, trial: Running, order: int) -> tuple[tuple[float, ...], int, int] | None:
        """A heap entry with the trial's next useful size. The trial that should grow first sorts lowest."""
        now = self.sizes[trial.id]
        if (workers := self.sizing.next_useful_size(trial, now)) is None:
            return None
        held = workers <= len(trial.nodes)
        if trial.curve is None or (held and not is_past_cooldown(trial)):
            return (0, now), order, workers
        score = trial.score if self.sweep.favours_best and trial.score is not None else -math.inf
        left = trial.steps_left * trial.curve.seconds(self.sizing.size(trial, now))
        margin = _MARGIN ** min(trial.reversals, _MAX_REVERSALS_COUNTED)
        left = left * margin * _MARGIN + trial.set_up_seconds if held else left / margin
        return (1, -score, not (held or trial.may_take_workers), -left, not held, now), order, workers


def _shared_places(trial: Running, first: int) -> Places:
    return trial.places[first:] if trial.devices else ()
