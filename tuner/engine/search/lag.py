"""How much of each earlier trial the searcher of a `repeatable` sweep sees.

It depends only on how many trials earlier that one is, and a new trial waits until all of that is known. A
higher rung is seen later, since a trial takes longer to reach it.
"""

from bisect import bisect_right

from tuner.spec.sweep import SweepSpec

_TRIALS_AT_ONCE = 8  # that the lags suit, unless `max_concurrent` gives the number


class Lag:
    def __init__(self, spec: SweepSpec) -> None:
        stopping = spec.early_terminate or (spec.stopping_if_asked if spec.optuna else None)
        self._rungs, self._eta = (stopping.rungs, stopping.eta) if stopping else ((), None)
        self._at_once = spec.max_concurrent or _TRIALS_AT_ONCE

    def until_seen(self, rungs: int, first_rung: int) -> int:
        """How many trials later this many rungs of a trial are seen. Its end counts as one more rung."""
        length = 1.0
        if self._rungs:
            reports = (
                self._rungs[rungs - 1] if rungs <= len(self._rungs) else self._rungs[-1] * (self._eta or 1)
            )
            length = max(reports / max(self._rungs[0], first_rung), 1)
        return 2 * self._at_once - 1 + int((self._at_once - 1) / 2 * (length - 1))

    def rungs_seen(self, distance: int, first_rung: int) -> int:
        """How many rungs are seen of the trial that is this many trials earlier."""
        counts = range(1, len(self._rungs) + 2)
        return bisect_right(counts, distance, key=lambda rungs: self.until_seen(rungs, first_rung))
