"""Merges a trial's ways of reporting into one series of reports.

Code often gives a metric twice, by logging it and by printing it. So that it counts once, each name belongs
to the first source that reports it.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from enum import StrEnum
from typing import Any

from tuner.metrics import Metrics
from tuner.reporting.reports import MAX_METRICS

_MAX_NAMES = 100_000
# A Hugging Face Trainer logs these. They would differ in a replay.
_TIMING = re.compile(r"([_/](runtime|\w+_per_second|model_preparation_time|mem_[cg]pu\w*)|\bstep_time)$")


class Source(StrEnum):
    REPORT = "tuner.report"
    STDOUT = "standard output"
    STDERR = "standard error"
    COLON = "`name: value` lines"
    INNER_DICT = "dicts within a line"
    WANDB = "wandb.log"
    SUMMARY = "run.summary"
    TRAINER = "the Trainer"
    TENSORBOARD = "TensorBoard"
    MLFLOW = "MLflow"


# A program may give these more than it means to be ranked by. They leave the sweep's metric to any source
# but the guesses at a line.
TRACKERS = (Source.TENSORBOARD, Source.MLFLOW)
_NO_STRONGER = (*TRACKERS, Source.COLON, Source.INNER_DICT, Source.SUMMARY)


class Sources:
    """`report` takes the metrics, and their step if the source has given one."""

    def __init__(self, metric: str | None, report: Callable[[Metrics, int | None], None]) -> None:
        self.has_trainer = False
        self.is_muted = False  # during a Trainer's sanity check
        self.metric, self._report = metric, report
        self._owners: dict[str, str] = {}
        self._last: dict[str, float] = {}  # each source's last value of the sweep's metric
        self._row: Metrics = {}  # what a tracker has been given for its current row
        self._row_step: int | None = None
        self._summary: Metrics = {}

    def reserve_metric(self, source: Source) -> None:
        """Other sources' last value of the sweep's metric then counts only if this source gives none."""
        if self.metric and self.owner() != source:
            self._row.pop(self.metric, None)
            self._owners[self.metric] = source.value

    def claim_for_trainer(self, names: Iterable[str]) -> None:
        self.has_trainer = True
        for name in names:
            self._owners.setdefault(name, Source.TRAINER.value)

    @property
    def row(self) -> Metrics:
        """What a tracker has been given, and is not yet reported."""
        return self._row

    @property
    def has_metric(self) -> bool:
        return bool(self._last) or self.metric in self._summary

    def owner(self) -> str | None:
        return self._owners.get(self.metric or "")

    def own_part(self, source: Source, metrics: Metrics) -> Metrics:
        """Return those of the metrics that belong to the source, which takes the names that are free."""
        if self.has_trainer and source is not Source.REPORT:
            if self.is_muted:
                return {}
            metrics = {n: v for n, v in metrics.items() if n == self.metric or not _TIMING.search(n)}
        if self.metric in metrics:
            self._last[source.value] = metrics[self.metric]
            if self.owner() in TRACKERS and source not in _NO_STRONGER:
                self.reserve_metric(source)
        claim = self._owners.setdefault if len(self._owners) < _MAX_NAMES else self._owners.get
        return {name: value for name, value in metrics.items() if claim(name, source.value) == source}

    def log(self, metrics: Metrics, step: int | None, commit: bool | None) -> None:
        """A call of `wandb.log`. A row ends when it is committed, or when a call gives another step."""
        if step is not None and self._row_step not in (None, step):
            self.end_row()
        if self.metric in metrics and self.owner() == Source.REPORT:  # the row repeats a report
            metrics = {self.metric: metrics[self.metric]}
        self._row.update(self.own_part(Source.WANDB, metrics))
        self._row_step = self._row_step if step is None else step
        if commit or (commit is None and step is None):
            self.end_row()

    def log_scalars(self, source: Source, metrics: Metrics, step: int | None) -> None:
        """A row ends when a call gives another step, or a name that it has. With no step, a call is a row."""
        if not (own := self.own_part(source, metrics)):
            return
        if step is None or step != self._row_step or self._row.keys() & own.keys():
            self.end_row()
        self._row, self._row_step = self._row | own, step
        if step is None:
            self.end_row()

    def end_row(self) -> None:
        row, step, self._row, self._row_step = self._row, self._row_step, {}, None
        if row:
            self._report(self.within_limit(row), step)

    def summarize(self, metrics: Metrics) -> None:
        self._summary |= metrics

    def other_summaries(self) -> Metrics:
        """Return what only the summary has, apart from the sweep's metric."""
        others = {name: value for name, value in self._summary.items() if name != self.metric}
        return self.within_limit(self.own_part(Source.SUMMARY, others))

    def final(self) -> Metrics:
        """Return what only the summary has, for a last report. Call `end_row` first."""
        metrics = self.own_part(Source.SUMMARY, self._summary)
        if self.metric and self._last and self.owner() not in self._last:
            self._owners[self.metric], metrics[self.metric] = next(iter(self._last.items()))
        return self.within_limit(metrics)

    def disagreement(self) -> str | None:
        """Return a warning if a source that does not count has ended on another value of the metric."""
        if (owner := self.owner()) not in self._last:
            return None
        others = (
            source
            for source, value in self._last.items()
            if source != Source.SUMMARY and not _are_alike(value, self._last[owner or ""])
        )
        return next(
            (
                f"`{self.metric}` comes both from {owner} and from {other}, with different last values. "
                f"Only {owner} counts: give the other value a name of its own"
                for other in others
            ),
            None,
        )

    def state_dict(self) -> dict[str, Any]:
        parts: dict[str, Any] = {
            "owners": self._owners,
            "last": self._last,
            "row": self._row,
            "summary": self._summary,
        }
        return {name: dict(part) for name, part in parts.items()} | {"row_step": self._row_step}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._owners, self._last = dict(state["owners"]), dict(state["last"])
        self._row, self._row_step, self._summary = (
            dict(state["row"]),
            state["row_step"],
            dict(state["summary"]),
        )

    def within_limit(self, metrics: Metrics) -> Metrics:
        if len(metrics) <= MAX_METRICS:
            return metrics
        return dict(sorted(metrics.items(), key=lambda item: item[0] != self.metric)[:MAX_METRICS])


def _are_alike(one: float, other: float) -> bool:
    """Return whether one may be the other after rounding, or as a percentage."""
    if not (math.isfinite(one) and math.isfinite(other)):
        return repr(one) == repr(other)
    return any(
        math.isclose(printed, exact * scale, rel_tol=1e-5, abs_tol=0.51 * _last_digit(printed))
        for printed, exact in ((one, other), (other, one))
        for scale in (1, 100)
    )


def _last_digit(value: float) -> float:
    return 10.0 ** int(Decimal(repr(float(value))).as_tuple().exponent)
