"""Numbers a trial's reports, so that a repeated one can be dropped, and waits for a verdict at each rung."""

from collections.abc import Mapping
from typing import Any

from tuner.errors import TrainingError
from tuner.metrics import Metrics
from tuner.runtime.channel import Channel
from tuner.runtime.protocol import Job, Reported


class Reporter:
    def __init__(self, job: Job, channel: Channel) -> None:
        self.pruned = False
        self.reports = 0
        self.with_metric = 0
        self.names: set[str] = set()
        self.generation: int | None = None  # reached, but the trial has not yet paused there
        self._job = job
        self._channel = channel

    def report(self, metrics: Metrics, step: int, added: Metrics) -> None:
        """`added` holds the training strategies' own metrics. The user's take precedence."""
        metrics = metrics | {name: value for name, value in added.items() if name not in metrics}
        if self.pruned or not self._job.leads:
            return
        rung = None
        if self._job.metric in metrics:
            self.with_metric += 1
            rung = self.with_metric if self.with_metric in self._job.rungs else None
            if self.with_metric in self._job.generations:
                self.generation = self.with_metric
        elif not self.with_metric:
            self.names.update(metrics)
        self._channel.send(Reported(self.reports, step, metrics, rung))
        self.reports += 1
        if rung is not None:
            self.pruned = self._channel.verdict().pruned

    def check_metric_was_reported(self) -> None:
        if self._job.metric and not self.with_metric:
            reported = ", ".join(map(repr, sorted(self.names)[:20])) or "nothing"
            raise TrainingError(
                f"the trial never reported the sweep's metric, {self._job.metric!r}. It reported {reported}"
            )

    def state_dict(self) -> dict[str, Any]:
        counts = {"reports": self.reports, "with_metric": self.with_metric, "generation": self.generation}
        return counts | {"names": sorted(self.names)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.reports, self.with_metric = state["reports"], state["with_metric"]
        self.generation, self.names = state["generation"], set(state["names"])
