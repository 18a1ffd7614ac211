"""Follows a trial's best value of the sweep's metric, and computes W&B's `NAME.min` and `NAME.max`."""

import math
from collections.abc import Mapping
from typing import Any

from tuner.metrics import Metrics
from tuner.runtime.protocol import Job

_SIGNS = {"min": -1, "max": 1}


class Summaries:
    def __init__(self, job: Job) -> None:
        self._job = job
        names = [name.rpartition(".") for name in (job.metric or "", *job.other_objectives)]
        # By the derived name: the metric that it comes from, and 1 for its maximum or -1 for its minimum.
        self._derived = {
            f"{base}.{kind}": (base, _SIGNS[kind]) for base, _, kind in names if base and kind in _SIGNS
        }
        self._extremes: Metrics = {}
        self._best: float | None = None  # times the sign

    @property
    def ranked_by(self) -> tuple[str, int]:
        """The metric whose best report counts, and its sign. That is 0 if the last report counts."""
        return self._derived.get(self._job.metric or "", (self._job.metric or "", self._job.best_sign))

    def note_own_names(self, metrics: Metrics) -> list[str]:
        """Stop deriving the names that the trial reports itself. Returns those that had been derived."""
        own = [name for name in self._derived if name in metrics]
        for name in own:
            del self._derived[name]
            self._best = None if name == self._job.metric else self._best
        return [name for name in own if self._extremes.pop(name, None) is not None]

    def derive(self, metrics: Metrics) -> Metrics:
        found = {}
        for name, (base, sign) in self._derived.items():
            if base in metrics:
                before = self._extremes.get(name, math.nan)
                is_new = math.isnan(before) or sign * metrics[base] > sign * before
                found[name] = self._extremes[name] = metrics[base] if is_new else before
        return found

    def note_if_best(self, metrics: Metrics) -> bool:
        """Return whether these metrics are the trial's best so far. Of equal values the first is."""
        name, sign = self.ranked_by
        if not sign or math.isnan(score := sign * metrics.get(name, math.nan)):
            return False
        if is_best := self._best is None or score > self._best:
            self._best = score
        return is_best

    def state_dict(self) -> dict[str, Any]:
        return {"derived": list(self._derived), "extremes": dict(self._extremes), "best": self._best}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._derived = {name: each for name, each in self._derived.items() if name in state["derived"]}
        self._extremes, self._best = dict(state["extremes"]), state["best"]
