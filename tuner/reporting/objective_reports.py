"""Passes an Optuna objective's calls on to the service. Its rungs are judged only when it asks."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any, Literal

from tuner.errors import TrainingError
from tuner.metrics import CONSTRAINT_PREFIX, DEFAULT_METRIC, MAX_OBJECTIVES, Metrics, default_names
from tuner.reporting import reports
from tuner.reporting.reporter import Reporter
from tuner.runtime.channel import Channel
from tuner.runtime.launch import Job
from tuner.runtime.protocol import AtRung, Attributes, Event, Implied, StopsSweep, Suggested, Warned
from tuner.suggesting import plain_data
from tuner.suggesting.frozen_trials import StoredTrial
from tuner.suggesting.ranges import Range


class ObjectiveReports:
    """`attributes` holds the trial's, as JSON, and `names` are those of the sweep's objectives."""

    def __init__(self, job: Job, channel: Channel, reporter: Reporter) -> None:
        self.attributes: dict[str, Any] = {}
        self.steps: set[int] = set()  # of its intermediate values
        self._job, self._channel, self._reporter = job, channel, reporter
        self.names = [each.name for each in job.objectives] or [job.metric or DEFAULT_METRIC]
        self._unasked: list[AtRung] = []
        self._has_asked = self._is_to_prune = False
        reporter.saved_with["objective"] = self

    @property
    def goals(self) -> list[Literal["minimize", "maximize"]]:
        return ["maximize" if each.sign > 0 else "minimize" for each in self._job.objectives] or ["minimize"]

    def begin(self) -> None:
        """The function has shown that it is an objective."""
        self._send(Implied({"optuna": True, "metric": {"name": DEFAULT_METRIC}}))
        self._reporter.rank_by(self.names[0])
        for name, value in self._job.study.attributes.items() if self._job.study else ():
            self.set_attribute(name, value)

    def suggested(self, name: str, of_range: Range, value: Any) -> None:
        self._send(Suggested(plain_data.as_json(name), of_range, value))

    def report(self, value: float, step: int) -> None:
        if step not in self.steps:
            self.steps.add(step)
            self._unasked += self._reporter.report_intermediate(value, step)

    def should_prune(self) -> bool:
        """In a loop that has checkpoints, the verdict comes at the end of the step, and stops it there."""
        if self._job.rungs_if_asked and not self._has_asked:
            self._send(Implied({"early_terminate": None}))
        self._has_asked = True
        while self._unasked and not self._is_to_prune:
            self._is_to_prune = self._reporter.judge(self._unasked.pop(0))
        return self._is_to_prune

    def set_attribute(self, name: str, value: Any) -> None:
        def note_text(part: Any) -> None:
            kind = f"the attribute `{name}` holds a {type(part).__name__}"
            self._send(
                Warned(f"{kind}, which is stored as text, since JSON cannot hold it. Keep it in a file")
            )

        changed = {plain_data.as_json(str(name)): plain_data.as_json(value, note_text)}
        self.attributes |= changed
        self._send(Attributes(changed))

    def set_constraint(self, key: str, value: float) -> None:
        metrics = reports.validate({f"{CONSTRAINT_PREFIX}{key}": value}, {})
        self._send(Implied({"constraints": [{"name": name, "max": 0} for name in metrics]}))
        self._reporter.report(metrics)

    def stop_sweep(self) -> None:
        self._send(StopsSweep())

    def other_trials(self) -> list[StoredTrial]:
        if not self._job.leads:
            raise TrainingError("only a trial's first worker can read the study's trials")
        return self._channel.other_trials()

    def takes(self, count: int) -> bool:
        """Whether the sweep has only the default metric, and can take on this many in its place."""
        is_default = [each[:2] for each in self._job.objectives] in ([], [(DEFAULT_METRIC, -1)])
        return is_default and 0 < count <= MAX_OBJECTIVES and not (self.steps or self._job.study)

    def as_metrics(self, values: Sequence[float]) -> Metrics:
        if len(names := self.names) != len(values):
            names = default_names(len(values))
            self._send(Implied({"metrics": [{"name": name} for name in names]}))
            self._reporter.rank_by(names[0])
        return dict(zip(names, values, strict=True))

    def state_dict(self) -> dict[str, Any]:
        unasked = list(map(astuple, self._unasked))
        return {
            "attributes": plain_data.as_json(self.attributes),
            "steps": sorted(self.steps),
            "unasked": unasked,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.attributes, self.steps = dict(state["attributes"]), set(state["steps"])
        self._unasked = [
            AtRung(*each) for each in state["unasked"] if self._job.rungs or self._job.rungs_if_asked
        ]
        if self.attributes:  # the set-up has just given some their first values again
            self._send(Attributes(dict(self.attributes)))

    def _send(self, event: Event) -> None:
        if self._job.leads:
            self._channel.send(event)
