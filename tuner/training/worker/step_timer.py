"""Measures a trial's step time, which the allocator uses to choose the number of workers."""

import time
from collections.abc import Callable

from tuner.runtime.protocol import Timed

# The first steps of a new process are slow, so they are not measured.
_WARM_UP_STEPS = 2
_MIN_STEPS = 4
# The first window after a resize is short, so that the allocator can quickly undo a resize that slowed the
# trial down.
_FIRST_WINDOW_SECONDS = 0.4
_MAX_WINDOW_SECONDS = 3.2
# A trial cannot grow until it has been timed, so one worker sends an early timing, from part of a window.
_EARLY_STEPS, _EARLY_SECONDS = 2, 0.2


class StepTimer:
    def __init__(self, workers: int, clock: Callable[[], float] = time.perf_counter) -> None:
        self._workers = workers
        self._clock = clock
        self._warm_up_left = _WARM_UP_STEPS
        self._window = _FIRST_WINDOW_SECONDS
        self._window_start = self._last = 0.0
        self._laps: list[float] = []
        self._early_is_due = workers == 1

    def record_step(self) -> Timed | None:
        """Record the end of a step. Return the mean step time if one is due."""
        last, now = self._last, self._clock()
        self._last = now
        if self._warm_up_left:
            self._warm_up_left -= 1
            self._window_start = now
            return None
        self._laps.append(now - last)
        steps, seconds = len(self._laps), now - self._window_start
        window_ends = steps >= _MIN_STEPS and seconds >= self._window
        if not (window_ends or (self._early_is_due and steps >= _EARLY_STEPS and seconds >= _EARLY_SECONDS)):
            return None
        # Drop the slowest 10% of steps, which include evaluations and checkpoints. A median would not do,
        # because it would hide a loader that stalls every other step.
        kept = sorted(self._laps)[: steps * 9 // 10]
        self._early_is_due = False
        if window_ends:
            self._laps, self._window_start, self._window = [], now, min(2 * self._window, _MAX_WINDOW_SECONDS)
        return Timed(self._workers, sum(kept) / len(kept))
