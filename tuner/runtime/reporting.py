"""Numbers a trial's reports, so that a repeated one can be dropped, and waits for a verdict at each rung."""

from collections.abc import Callable, Mapping
from dataclasses import astuple, replace
from typing import Any

from tuner.errors import TrainingError
from tuner.metrics import Metrics
from tuner.runtime.channel import Channel
from tuner.runtime.protocol import AtRung, Job, Reported, Warned
from tuner.runtime.sources import Source, Sources
from tuner.runtime.summaries import Summaries


class Reporter:
    """`keep_state` is called as soon as the trial gives the value by which it now counts."""

    def __init__(self, job: Job, channel: Channel, keep_state: Callable[[], None] = lambda: None) -> None:
        self.pruned = False
        self.suspended_at: int | None = None  # a rung
        self.summaries = Summaries(job)
        self._keep_state = keep_state
        self._broken: set[str] = set()  # the constraints that its last values break
        self._is_in_loop = False
        self._unjudged: list[AtRung] = []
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
            self._note_if_best(self.sources.row)  # the row may be reported only after further training
        elif kind == "trainer":
            self._report_for_trainer(*arguments)
        elif kind == "claim":
            self.sources.claim_for_trainer(arguments[0])
            self._hint = next(iter(arguments[1:]), self._hint) or ""
        elif kind == "mute":
            self.sources.is_muted = arguments[0]
        elif kind == "summary":
            self.sources.summarize(*arguments)
        elif kind == "define_metric" and self._job.leads and (arguments[0], 0) == self.summaries.ranked_by:
            ranking = f"trials are ranked by their last `{arguments[0]}`, and not by its {arguments[1]}"
            fix = "To rank by the best, add `summary: best` under `metric`"
            self._channel.send(Warned(f"wandb.define_metric has no effect here: {ranking}. {fix}"))

    def loop_begins(self) -> None:
        self._is_in_loop = True

    def loop_ends(self) -> None:
        """A trial that has finished its training is not judged by its last step."""
        self._is_in_loop, self._unjudged = False, []

    def await_verdicts(self, can_wait: Callable[[], bool]) -> None:
        """Call this between steps. A trial then ends in the same state, whether or not it has had to wait."""
        while self._unjudged and not self.pruned:
            self._channel.send(replace(self._unjudged[0], can_wait=can_wait()))
            verdict = self._channel.verdict()
            if verdict.waits:
                self.suspended_at = self._unjudged[0].rung
                return
            self.pruned = verdict.pruned
            del self._unjudged[0]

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
        counts: dict[str, Any] = {
            "reports": self.reports,
            "with_metric": self.with_metric,
            "generation": self.generation,
        }
        counts |= {"trainer_step": self._trainer_step}
        judging = {"broken": sorted(self._broken), "unjudged": list(map(astuple, self._unjudged))}
        counts |= judging | {"summaries": self.summaries.state_dict()}
        return counts | {"names": sorted(self.names), "sources": self.sources.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.reports, self.with_metric = state["reports"], state["with_metric"]
        self.generation, self.names = state["generation"], set(state["names"])
        self._trainer_step = state.get("trainer_step", 0)
        self._broken = set(state.get("broken", ()))
        self._unjudged = [AtRung(*each) for each in state.get("unjudged", ()) if self._job.rungs]
        if "summaries" in state:
            self.summaries.load_state_dict(state["summaries"])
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
        for name in self.summaries.note_own_names(metrics):
            source = f"was computed from `{name.rpartition('.')[0]}` until the trial reported it itself"
            self._channel.send(Warned(f"`{name}` {source}. From then on, the reported value counts"))
        self._note_if_best(metrics)
        self._note_bounds(metrics)
        derived, rung = self.summaries.derive(metrics), None
        metrics = metrics | derived
        if self._job.metric in metrics:
            self.with_metric += 1
            rung = self.with_metric if self.with_metric in self._job.rungs and not is_final else None
            if self.with_metric in self._job.generations:
                self.generation = self.with_metric
        elif not self.with_metric:
            self.names.update(metrics)
        if step is not None and 0 <= step < 2**63 and not self._steps_are_counted:
            self._step = step
        if rung is not None and self._job.sends_at_rung:
            self._unjudged.append(
                AtRung(self.reports, rung, metrics[self._job.metric or ""], not self._broken)
            )
            rung = None
        self._channel.send(Reported(self.reports, self.step, metrics, rung, tuple(derived)))
        self.reports += 1
        if rung is not None:
            self.pruned = self._channel.verdict().pruned
        elif not self._is_in_loop:
            self.await_verdicts(lambda: False)

    def _note_if_best(self, metrics: Metrics) -> None:
        if self._job.leads and not self.pruned and self.summaries.note_if_best(metrics):
            self._keep_state()

    def _note_bounds(self, metrics: Metrics) -> None:
        for bound in (bound for bound in self._job.bounds if bound.name in metrics):
            (self._broken.add if bound.excess(metrics[bound.name]) else self._broken.discard)(bound.name)
