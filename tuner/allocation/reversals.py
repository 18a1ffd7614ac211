"""Remembers how one trial's size has changed, so that it does not grow and shrink by turns."""

import math
from dataclasses import dataclass, field
from statistics import median

from tuner.allocation.sizing import is_no_faster
from tuner.allocation.speed import Curve, Size, is_like_load

# If this many timings in a row differ from the earlier ones by this factor, the trial's work has changed, or
# the load from other programs has. As many are ignored after a resize, since those are from few steps.
_TIMINGS = 3
_CHANGE_FACTOR = 1.4


@dataclass(slots=True)
class Reversals:
    count: int = 0  # of resizes in the opposite direction to the one before
    rejections: int = 0  # of the times that it gave back workers which did not help
    # These two hold until the load changes.
    max_workers: float = math.inf
    may_take_workers: bool = True  # from other trials of its sweep
    _grew: bool | None = None  # in the last resize
    _rejected_under: float | None = None  # this load
    _timings: list[float] = field(default_factory=list)  # since the last resize: the first and the latest

    def note_resize(self, before: Size, after: Size, curve: Curve | None, load: float) -> None:
        """`load` is the highest since the trial was last timed."""
        grew = after.workers > before.workers
        if self._grew is (not grew):
            self.count, self.may_take_workers = self.count + 1, False
        if not grew and curve is not None and is_no_faster(curve, before, after):
            self.rejections, self.max_workers, self._rejected_under = self.rejections + 1, after.workers, load
        elif self._grew and not grew:  # it may have these workers back, should they become idle
            self.max_workers = min(self.max_workers, before.workers)
        self._grew, self._timings = grew, []

    def note_timing(self, seconds: float) -> None:
        self._timings.append(seconds)
        if len(self._timings) < 3 * _TIMINGS:
            return
        usual, latest = median(self._timings[_TIMINGS : 2 * _TIMINGS]), self._timings[2 * _TIMINGS :]
        del self._timings[2 * _TIMINGS]
        if min(latest) > usual * _CHANGE_FACTOR or max(latest) < usual / _CHANGE_FACTOR:
            self.note_change()

    def note_other_trials(self, load: float) -> None:
        """A trial has started or ended, or the cluster has changed. `load` is the present one."""
        self.may_take_workers = True
        if self._rejected_under is None or not is_like_load(load, self._rejected_under):
            self.max_workers, self._rejected_under = math.inf, None

    def note_change(self) -> None:
        """The trial's work or its speed has changed, so a size that did not help may help now."""
        self.max_workers, self.may_take_workers = math.inf, True
        self._rejected_under, self._timings = None, []
