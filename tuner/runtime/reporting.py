"""Numbers a trial's reports, so that a repeated one can be dropped, and waits for a verdict at each rung."""

from collections.abc import Mapping
from typing import Any

from tuner.errors import TrainingError
from tuner.metrics import Metrics
from tuner.runtime.channel import Channel
from tuner.runtime.protocol import Job, Reported, Warned
from tuner.runtime.sources import Source, Sources


class Reporter:
    def __init__(self, job: Job, channel: Channel) -> None:
        self.pruned = False
        self.reports = 0
        self.with_metric = 0
        self.names: set[str] = set()
        self.generation: int | None = None  # reached, but the trial has not yet paused there
        self.sources = Sources(job.metric, self._send)
        self._step = 0
        self._steps_are_counted = False
        self._trainer_step = self._earlier_trainers_steps = 0
        self._hint = ""  # why the metric may be missing
        self._job = job
        self._channel = channel

    def count_steps(self, steps: int) -> None:
        """Give the steps that the training loop has completed. Without a loop, wandb's `step` is used."""
        if steps:
            self._step, self._steps_are_counted = steps, True

    def report(
        self,
        metrics: Metrics,
        source: Source = Source.REPORT,
        added: Metrics | None = None,
        *,
        is_final: bool = False,
    ) -> None:
        """`added` holds the training strategies' own metrics. The user's take precedence."""
        if own := self.sources.own_part(source, metrics):
            own |= {name: value for name, value in (added or {}).items() if name not in metrics}
            self._send(own, is_final=is_final)

    def receive(self, kind: str, *arguments: Any) -> None:
        """Handle a call that the user's code has made to wandb, or that a Trainer makes."""
        if kind == "log":
            self.sources.log(*arguments)
        elif kind == "trainer":
            self._report_for_trainer(*arguments)
        elif kind == "claim":
            self.sources.claim_for_trainer(arguments[0])
            self._hint = next(iter(arguments[1:]), self._hint) or ""
        elif kind == "mute":
            self.sources.is_muted = arguments[0]
        elif kind == "summary":
            self.sources.summarize(*arguments)
        elif kind == "define_metric" and self._job.leads and arguments[0] == self._job.metric:
            ranking = f"trials are ranked by their last `{arguments[0]}`, and not by its {arguments[1]}"
            self._channel.send(Warned(f"wandb.define_metric has no effect here: {ranking}"))

    def finish(self, returned: Metrics) -> None:
        """Report what waits for the trial's end. A trial that has ended is not pruned by its result."""
        self.sources.end_row()
        if self.pruned or not self._job.leads:
            return
        final = self.sources.final()
        if not self.with_metric and self._job.metric not in final:
            final |= {name: value for name, value in returned.items() if name not in self.names}
        if final:
            self._send(final, is_final=True)
        if warning := self.sources.disagreement():
            self._channel.send(Warned(warning))

    def check_metric_was_reported(self) -> None:
        if self._job.metric and not self.with_metric:
            never = f"the trial never reported the sweep's metric, {self._job.metric!r}"
            raise TrainingError(f"{never}. It reported {self.listed}")

    @property
    def step(self) -> int:
        return max(self._step, self._trainer_step)

    @property
    def listed(self) -> str:
        names = ", ".join(map(repr, sorted(self.names)[:20])) or "nothing"
        return f"{names}. {self._hint}" if self._hint else names

    def state_dict(self) -> dict[str, Any]:
        counts = {"reports": self.reports, "with_metric": self.with_metric, "generation": self.generation}
        counts |= {"trainer_step": self._trainer_step}
        return counts | {"names": sorted(self.names), "sources": self.sources.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.reports, self.with_metric = state["reports"], state["with_metric"]
        self.generation, self.names = state["generation"], set(state["names"])
        self._trainer_step = state.get("trainer_step", 0)
        if "sources" in state:
            self.sources.load_state_dict(state["sources"])
        else:  # the trial began when there was no other source
            self.sources.reserve_metric(Source.REPORT)

    def _report_for_trainer(self, metrics: Metrics, step: int) -> None:
        """A second Trainer counts its steps from 0 again."""
        if step < self._trainer_step - self._earlier_trainers_steps:
            self._earlier_trainers_steps = self._trainer_step
        self._trainer_step = self._earlier_trainers_steps + step
        self.sources.claim_for_trainer(())
        own = self.sources.own_part(Source.TRAINER, metrics)
        if own.keys() - {"epoch"}:
            self._send(self.sources.within_limit(own))

    def _send(self, metrics: Metrics, step: int | None = None, *, is_final: bool = False) -> None:
        if self.pruned or not self._job.leads:
            return
        rung = None
        if self._job.metric in metrics:
            self.with_metric += 1
            rung = self.with_metric if self.with_metric in self._job.rungs and not is_final else None
            if self.with_metric in self._job.generations:
                self.generation = self.with_metric
        elif not self.with_metric:
            self.names.update(metrics)
        if step is not None and 0 <= step < 2**63 and not self._steps_are_counted:
            self._step = step
        self._channel.send(Reported(self.reports, self.step, metrics, rung))
        self.reports += 1
        if rung is not None:
            self.pruned = self._channel.verdict().pruned
