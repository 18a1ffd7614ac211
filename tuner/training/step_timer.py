"""Times a trial's steps, for the allocator."""

import time
from collections.abc import Callable

from tuner.runtime.protocol import Timed

# A new process takes its first steps slowly.
_STEPS_IGNORED = 2
_LEAST_STEPS = 4
# The first timing at a size comes soon, so that a size which hurts is soon given up.
_FIRST_SECONDS = 0.4
_LONGEST_SECONDS = 3.2


class StepTimer:
    def __init__(self, workers: int, clock: Callable[[], float] = time.perf_counter) -> None:
        self._workers = workers
        self._clock = clock
        self._ignoring = _STEPS_IGNORED
        self._window = _FIRST_SECONDS
        self._began = self._last = 0.0
        self._laps: list[float] = []

    def lap(self) -> Timed | None:
        """Call it as each step ends."""
        last, now = self._last, self._clock()
        self._last = now
        if self._ignoring:
            self._ignoring -= 1
            self._began = now
            return None
        self._laps.append(now - last)
        if len(self._laps) < _LEAST_STEPS or now - self._began < self._window:
            return None
        # Without the slowest tenth: evaluations and checkpoints. Not the median, which would miss a
        # loader that keeps every other step waiting.
        kept = sorted(self._laps)[: len(self._laps) * 9 // 10]
        self._laps, self._began, self._window = [], now, min(2 * self._window, _LONGEST_SECONDS)
        return Timed(self._workers, sum(kept) / len(kept))
