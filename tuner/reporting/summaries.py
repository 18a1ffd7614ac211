"""Follows the value by which a trial counts in each objective, and computes names such as `loss.min`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tuner.metrics import Counted, Metrics, Objective, are_equal
from tuner.reporting import series
from tuner.reporting.series import SIGNS, Definitions, Series


class Summaries:
    """The first of the objectives is the sweep's metric."""

    def __init__(self, objectives: Sequence[Objective]) -> None:
        self._objectives = list(objectives)
        self._reported = {each.name: Series(each.window) for each in objectives}
        # By a name such as `loss.min`, the values of `loss`.
        self._derived = {
            each.name: Series(each.window)
            for each in objectives
            if _base(each.name) and _suffix(each.name) in series.KINDS
        }
        self._definitions: Definitions = {}
        self._set: Metrics = {}  # through `run.summary`, and not logged since
        self._best: float | None = None  # the value of the state that is kept, times its sign

    @property
    def ranked_by(self) -> tuple[str, int]:
        """The metric whose best report counts, and its sign. That is 0 if no one report counts as best."""
        if not self._objectives:
            return "", 0
        name, kind = (metric := self._objectives[0]).name, self._kind(metric)
        if kind in SIGNS:
            return _base(name) if name in self._derived else name, SIGNS[kind] * (name not in self._set)
        return name, metric.sign * (metric.summary == "best")

    @property
    def derived_names(self) -> frozenset[str]:
        """Those that have been computed, and that the trial has not reported itself."""
        return frozenset(name for name, values in self._derived.items() if values.count)

    def take_on(self, metric: str) -> None:
        """For a sweep that has had no metric."""
        if not self._objectives:
            self._objectives, self._reported = [Objective(metric)], {metric: Series()}

    def add(self, metrics: Metrics, step: int, *, is_stored: bool = False) -> Metrics:
        """Take in a report, and return it with its derived names. One that is stored has them already."""
        derived = {}
        for name, values in list(self._derived.items()):
            if _base(name) in metrics:
                values.add(metrics[_base(name)], step)
                derived[name] = values.summary(_suffix(name)).value
            if name in metrics and not (is_stored and are_equal(metrics[name], derived.get(name))):
                del self._derived[name]
                self._reported[name] = Series(values.window)
                self._best = None if name == self._objectives[0].name else self._best
        metrics = metrics | {name: value for name, value in derived.items() if name not in metrics}
        for name in self._reported.keys() & metrics.keys():
            self._reported[name].add(metrics[name], step)
        return metrics

    def define(self, name: str, kinds: Sequence[str], overwrite: bool) -> None:
        """A call of `wandb.define_metric`. As in W&B, the reports before it count too."""
        before = self.ranked_by
        series.define(self._definitions, name, kinds, overwrite)
        if (now := self.ranked_by) != before:
            found = self._counted(self._objectives[0])
            self._best = now[1] * found.value if now[1] and found and not math.isnan(found.value) else None

    def set(self, metrics: Metrics) -> None:
        """Assignments to `run.summary`. As in W&B, they end their metrics' definitions."""
        for each in self._objectives:
            if each.name in metrics and not (each.summary or each.window):
                self._set[each.name], self._definitions[each.name] = metrics[each.name], []

    def unset(self, names: Iterable[str]) -> None:
        for name in self._set.keys() & names:
            del self._set[name]

    def counted(self) -> dict[str, Counted]:
        """The objectives that count by neither their last report nor the sweep file's `summary: best`."""
        return {each.name: found for each in self._objectives if (found := self._counted(each))}

    def take_rung_value(self, *, is_auto: bool) -> float:
        """What a rung judges after a report of the sweep's metric. Its mean, if that counts, or that report.

        `auto` judges the best so far if that counts, and otherwise the mean since its last check, which has
        less noise than one report. It passes over NaN, unless there has been nothing else since that check.
        """
        metric = self._objectives[0]
        values = self._reported[metric.name]
        lately = values.take_mean_of_stretch()
        if self._kind(metric) == "mean":
            return self._values(metric).summary("mean").value
        if not is_auto:
            return values.summary("last").value
        if self.ranked_by[1] == metric.sign and not math.isnan(lately):
            return values.summary("max" if metric.sign > 0 else "min").value
        return lately

    def note_if_best(self, metrics: Metrics) -> bool:
        """Return whether these metrics are the trial's best so far. Of equal values the first is."""
        name, sign = self.ranked_by
        if not sign or math.isnan(score := sign * metrics.get(name, math.nan)):
            return False
        if is_best := self._best is None or score > self._best:
            self._best = score
        return is_best

    def state_dict(self) -> dict[str, Any]:
        return {
            "reported": {name: values.state_dict() for name, values in self._reported.items()},
            "derived": {name: values.state_dict() for name, values in self._derived.items()},
            "definitions": dict(self._definitions),
            "set": dict(self._set),
            "best": self._best,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._best = state["best"]
        if "extremes" in state:  # an older checkpoint. SQL has the step of each
            self._derived = {name: Series() for name in self._derived if name in state["derived"]}
            for name, value in state["extremes"].items():
                self._derived[name].add(value)
            return
        self._reported |= {name: Series.of(values) for name, values in state["reported"].items()}
        self._derived = {name: Series.of(values) for name, values in state["derived"].items()}
        self._definitions, self._set = dict(state["definitions"]), dict(state["set"])

    def _counted(self, objective: Objective) -> Counted | None:
        if objective.name in self._set:
            return Counted(self._set[objective.name])
        kind, values = self._kind(objective), self._values(objective)
        return values.summary(kind) if kind and values.count else None

    def _values(self, objective: Objective) -> Series:
        name = objective.name
        is_of_base = name in self._derived and self._kind(objective) == _suffix(name)
        return (self._derived if is_of_base else self._reported)[name]

    def _kind(self, objective: Objective) -> str | None:
        """Of several summaries that wandb was asked for, the one that serves the sweep's goal counts."""
        name, sign, stated, window = objective
        if stated == "mean" or (window and not stated):
            return "mean"
        if name in self._derived:
            return _suffix(name) if _suffix(name) in SIGNS else None
        if stated or (kinds := series.defined_kinds(self._definitions, name)) is None:
            return None
        best, worst = ("max", "min") if sign > 0 else ("min", "max")
        if "best" in kinds:
            return best
        return next((kind for kind in (best, "last", "mean", worst, "first") if kind in kinds), "last")


def _base(name: str) -> str:
    return name.rpartition(".")[0]


def _suffix(name: str) -> str:
    return name.rpartition(".")[2]
