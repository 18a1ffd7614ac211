"""A trial's metrics as a comparison shows them: the value that ranks, and what kind of value it is."""

from typing import NamedTuple

from tuner.db.tables import TrialRow
from tuner.spec.policies import Metric
from tuner.spec.sweep import SweepSpec
from tuner_api.insight.leaderboard import counted_values


class Cell(NamedTuple):
    value: float | str
    kind: str = ""  # empty if `value` is simply the last report
    last: float | str | None = None


def cells(spec: SweepSpec, trial: TrialRow) -> dict[str, Cell]:
    found = {name: Cell(last) for name, last in trial.metrics.items()}
    counted = counted_values(spec, trial)
    for metric in (metric for metric in spec.objectives if metric.name in counted):
        value, last = counted[metric.name], trial.metrics.get(metric.name)
        kind = _kind(metric, trial.best_step if metric == spec.metric else None)
        found[metric.name] = Cell(value, kind or "summary" * (value != last), last)
    return found


def _kind(metric: Metric, best_step: int | None) -> str:
    if metric.summary == "mean":
        return f"mean of the last {metric.window:,}" if metric.window else "mean"
    if best_step:  # a trial without steps reports everything at step 0
        return f"best, at step {best_step:,}"
    return "best" if metric.summary == "best" or best_step == 0 else ""
