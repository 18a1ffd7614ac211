"""Learns how much memory one worker of a sweep needs, from the peaks of the sweep's trials."""

import math
from collections.abc import Mapping

from tuner.allocation.memory import SMALL

TRIALS_REMEMBERED = 20
_HEADROOM = 1.1
_AFTER_A_KILL = 1.5  # the trial was still growing
# Trials differ, as when the batch size is swept. This share of them may need more than a new trial is given,
# so that a rare large trial does not make all the others run one at a time.
_SHARE_LARGER = 0.25


class Peaks:
    """All amounts are the bytes of one worker."""

    def __init__(self, stated: int | None = None) -> None:
        self._stated = stated or 0
        self._peaks: dict[str, float] = {}  # by trial id, with the latest last
        self._ended: set[str] = set()
        self._after_kills: dict[str, float] = {}
        self._typical = 0.0
        self._has_run_out = False

    def need(self, trial: str | None = None) -> float:
        """Without `trial`, for a new one. It is 0 while nothing is known, and infinite for a whole node."""
        peak = max(self._typical, self._peaks.get(trial or "", 0))
        need = self._stated if peak <= self._stated else peak * _HEADROOM
        return max(need, self._after_kills.get(trial or "", 0), SMALL + 1 if self._has_run_out else 0)

    def note(self, used: Mapping[str, float]) -> None:
        for trial, size in used.items():
            self._peaks[trial] = max(size, self._peaks.pop(trial, 0))
            self._ended.discard(trial)
        self._update()

    def note_end(self, trial: str, *, has_failed: bool = False) -> None:
        """A failed trial may have taken any amount, so its peak is forgotten."""
        self._after_kills.pop(trial, None)
        if has_failed:
            self._peaks.pop(trial, None)
        self._ended = {*self._ended, trial} & self._peaks.keys()
        for old in [each for each in self._peaks if each in self._ended][:-TRIALS_REMEMBERED]:
            self._ended.remove(old)
            del self._peaks[old]
        self._update()

    def note_kill(self, trial: str, reached: float, *, needs_whole_node: bool = False) -> None:
        """Each kill raises the trial's need, so after a few it runs alone."""
        self.note({trial: reached})
        self._has_run_out = True
        raised = max(_AFTER_A_KILL * max(self._peaks[trial], SMALL), 2 * self._after_kills.get(trial, 0))
        self._after_kills[trial] = math.inf if needs_whole_node else raised

    def _update(self) -> None:
        """An unfinished trial may not be at its peak, so only those that have ended allow for rare ones."""
        largest_first = sorted(self._peaks.values(), reverse=True)
        self._typical = largest_first[int(len(self._ended) * _SHARE_LARGER)] if largest_first else 0
