"""Numbers a trial's reports, so that a repeated one can be dropped, and waits for a verdict at each rung."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, replace
from typing import Any, Protocol

from tuner.errors import TrainingError
from tuner.metrics import INTERMEDIATE_STEP, Counted, Metrics, Objective, are_equal
from tuner.reporting import logged
from tuner.reporting.repeated_reports import RepeatedReports
from tuner.reporting.sources import Source, Sources
from tuner.reporting.summaries import Summaries
from tuner.runtime.channel import Channel
from tuner.runtime.launch import Job
from tuner.runtime.protocol import AtRung, Reported, Summarized, Warned


class _Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


class Reporter:
    """`keep_state` is called as soon as the trial gives the value by which it now counts."""

    def __init__(self, job: Job, channel: Channel, keep_state: Callable[[], None] = lambda: None) -> None:
        self.pruned = False
        self.suspended_at: int | None = None  # a rung
        self.summaries = Summaries(job.objectives or [Objective(job.metric)] if job.metric else [])
        self._counted: dict[str, Counted] = {}  # as last sent
        self._keep_state = keep_state
        self._broken: set[str] = set()  # the constraints that its last values break
        self._is_in_loop = False
        self._unjudged: list[AtRung] = []
        self.reports = 0
        self.with_metric = 0
        self._latest: Metrics = {}  # each name's last report
        self.generation: int | None = None  # reached, but the trial has not yet paused there
        self.sources = Sources(job.metric, self._send)
        self.saved_with: dict[str, _Stateful] = {}  # in its own state, by name
        self._step = 0
        self._steps_are_counted = False
        self._trainer_step = self._earlier_trainers_steps = 0
        self._hint = ""  # why the metric may be missing
        self._job = job
        self._channel = channel
        self._repeated = RepeatedReports(job.earlier_reports, job.earlier_steps)
        self._go_on_from_earlier_reports()

    def count_steps(self, steps: int) -> None:
        """Give the steps that the training loop has completed. Without a loop, wandb's `step` is used.

        So it is for a resumable program, whose steps are counted from 0 again in each process.
        """
        if steps and not self._job.is_resumable:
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

    def rank_by(self, metric: str) -> None:
        """For an objective whose sweep has yet to take on its default metrics."""
        self._job, self.sources.metric = replace(self._job, metric=metric), metric
        self.summaries.take_on(metric)

    def report_intermediate(self, value: float, step: int) -> list[AtRung]:
        """Report an objective's value. Returns the rung that it reaches, for `judge`."""
        if self.pruned or not self._job.leads or not self._job.metric:
            return []
        self.sources.reserve_metric(Source.REPORT)
        self.sources.end_row()
        metrics = self.sources.own_part(Source.REPORT, {self._job.metric: value})
        return self._record(metrics | {INTERMEDIATE_STEP: step}, step, is_intermediate=True)

    def judge(self, at_rung: AtRung) -> bool:
        """Return whether the trial is to be pruned there. In a loop, the end of the step decides that."""
        if self._is_in_loop:
            self._unjudged.append(at_rung)
            return False
        self._channel.send(at_rung)
        return self._channel.verdict().pruned

    def receive(self, kind: str, *arguments: Any) -> None:
        """Handle a call that the user's code has made to a tracker, or that a Trainer makes."""
        if kind == "log":
            self.summaries.unset(arguments[0])
            self.sources.log(*arguments)
            self._note_if_best(self.sources.row)  # the row may be reported only after further training
        elif kind == "scalars":
            self._take_scalars(*arguments)
        elif kind == "trainer":
            self._report_for_trainer(*arguments)
        elif kind == "claim":
            self.sources.claim_for_trainer(arguments[0])
            self._hint = next(iter(arguments[1:]), self._hint) or ""
        elif kind == "model_loaded":  # its evaluation takes the place of the last, until another comes
            by_last_report = self._latest.keys() - self.summaries.counted().keys()
            self.summaries.set({name: arguments[0][name] for name in by_last_report & arguments[0].keys()})
            self._send_summaries()
        elif kind == "mute":
            self.sources.is_muted = arguments[0]
        elif kind == "summary":
            self.sources.summarize(*arguments)
            self.summaries.set(*arguments)
            self._send_summaries()
        elif kind == "define_metric":
            self.summaries.define(*arguments)
            self._send_summaries()

    def loop_begins(self) -> None:
        self._is_in_loop = True
        self._send_summaries()  # a fork's stored reports do not tell what wandb was asked for

    def loop_ends(self) -> None:
        """A trial that has finished its training is not judged by its last step."""
        self._is_in_loop, self._unjudged = False, []

    def await_verdicts(self, can_wait: Callable[[], bool]) -> None:
        """Call this between steps. A trial then ends in the same state, whether or not it has had to wait."""
        while self._unjudged and not self.pruned:
            self._channel.send(replace(self._unjudged[0], can_wait=self._job.waits_at_rungs and can_wait()))
            verdict = self._channel.verdict()
            if verdict.waits:
                self.suspended_at = self._unjudged[0].rung
                return
            self.pruned = verdict.pruned
            del self._unjudged[0]

    def flush(self) -> None:
        """Report what waits when a program stops and will go on later. SQL has the metric's summary."""
        self.sources.end_row()
        if summary := self.sources.other_summaries():
            self._send(summary, is_final=True)

    def finish(self, returned: Metrics) -> None:
        """Report what waits for the trial's end, and what it has returned unless it has just reported that.

        A trial that has ended is not pruned by its result.
        """
        self.sources.end_row()
        if self.pruned or not self._job.leads:
            return
        final = self.sources.final()
        known, given = self._latest | final, self._repeated.last_dropped() | returned
        final |= {name: value for name, value in given.items() if not are_equal(value, known.get(name))}
        self.summaries.unset(returned)
        if final:
            self._send(self.sources.within_limit(final), is_final=True)
        self._send_summaries()
        if self._job.metric not in returned and (warning := self.sources.disagreement()):
            self._channel.send(Warned(warning))

    def check_metric_was_reported(self) -> None:
        if self._job.metric and not (self.with_metric or self.pruned):
            never = f"the trial never reported the sweep's metric, {self._job.metric!r}"
            raise TrainingError(f"{never}. It reported {self.listed}")

    @property
    def has_metric(self) -> bool:
        """Whether any source has given the sweep's metric."""
        return bool(self.with_metric) or self.sources.has_metric

    @property
    def step(self) -> int:
        return max(self._step, self._trainer_step)

    @property
    def listed(self) -> str:
        names = ", ".join(map(repr, sorted(self._latest)[:20])) or "nothing"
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
        counts |= {"latest": dict(self._latest), "logged": logged.latest.state_dict()}
        counts |= {name: part.state_dict() for name, part in self.saved_with.items()}
        return counts | {"sources": self.sources.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.reports, self.with_metric = state["reports"], state["with_metric"]
        self.generation = state["generation"] if self._job.generations else None  # a fork has none
        self._latest = dict.fromkeys(state.get("names", ()), math.nan) | state.get("latest", {})
        if "logged" in state:
            logged.latest.load_state_dict(state["logged"])
        self._trainer_step = state.get("trainer_step", 0)
        self._broken = set(state.get("broken", ()))
        self._unjudged = [AtRung(*each) for each in state.get("unjudged", ()) if self._job.rungs]
        for name in self.saved_with.keys() & state.keys():
            self.saved_with[name].load_state_dict(state[name])
        if "summaries" in state:
            self.summaries.load_state_dict(state["summaries"])
        if "sources" in state:
            self.sources.load_state_dict(state["sources"])
        else:  # the trial began when there was no other source
            self.sources.reserve_metric(Source.REPORT)

    def _take_scalars(self, metrics: Metrics, step: int | None, source: str, is_trainers: bool) -> None:
        """A Trainer's logger repeats what the Trainer reports, in part under other names."""
        if is_trainers:
            stated = {each for name in self._job.stated_names for each in (name, name.rpartition(".")[0])}
            metrics = {name: value for name, value in metrics.items() if name in stated}
        if metrics:
            self.summaries.unset(metrics)
            self.sources.log_scalars(Source(source), metrics, step)
            self._note_if_best(self.sources.row)

    def _report_for_trainer(self, metrics: Metrics, step: int) -> None:
        """A second Trainer counts its steps from 0 again."""
        if step < self._trainer_step - self._earlier_trainers_steps:
            self._earlier_trainers_steps = self._trainer_step
        self._trainer_step = self._earlier_trainers_steps + step
        self.sources.claim_for_trainer(())
        self.summaries.unset(own := self.sources.own_part(Source.TRAINER, metrics))
        if own.keys() - {"epoch"}:
            self._send(self.sources.within_limit(own))

    def _go_on_from_earlier_reports(self) -> None:
        """A rung that they reach, and that has no verdict yet, is asked at with the next report."""
        job = self._job
        for metrics, step in zip(job.earlier_reports, job.earlier_steps, strict=True):
            self._step = step
            self.summaries.note_if_best(metrics)
            _, at_rung = self._count(metrics, job.rungs, is_stored=True)
            if at_rung and at_rung.rung > job.passed_rung:
                self._unjudged.append(at_rung)
        if self._step:
            os.environ[logged.FIRST_STEP_VARIABLE] = str(self._step + 1)
        if job.metric and job.earlier_value is not None and not self.with_metric:
            self.sources.summarize({job.metric: job.earlier_value})  # only `run.summary` has given it

    def _send(self, metrics: Metrics, step: int | None = None, *, is_final: bool = False) -> None:
        if self.pruned or not self._job.leads:
            return
        reached = self._record(metrics, step, is_final=is_final)
        if not is_final:
            self._unjudged += reached
            if not self._is_in_loop:
                self.await_verdicts(lambda: False)

    def _record(
        self, metrics: Metrics, step: int | None, *, is_final: bool = False, is_intermediate: bool = False
    ) -> list[AtRung]:
        given_step = self._step if self._steps_are_counted else self._trainer_step or step
        if not is_final and self._repeated.drops(metrics, given_step):
            return []
        for name in sorted(self.summaries.derived_names & metrics.keys()):
            source = f"was computed from `{name.rpartition('.')[0]}` until the trial reported it itself"
            self._channel.send(Warned(f"`{name}` {source}. From then on, the reported value counts"))
        if step is not None and 0 <= step < 2**63 and not self._steps_are_counted:
            self._step = step
        rungs = self._job.rungs or (self._job.rungs_if_asked if is_intermediate else ())
        report, at_rung = self._count(metrics, rungs)
        self._note_if_best(report.metrics)
        self._channel.send(replace(report, is_intermediate=True) if is_intermediate else report)
        return [at_rung] if at_rung else []

    def _count(
        self, metrics: Metrics, rungs: Sequence[int], *, is_stored: bool = False
    ) -> tuple[Reported, AtRung | None]:
        self._note_bounds(metrics)
        metrics, at_rung = self.summaries.add(metrics, self.step, is_stored=is_stored), None
        if (name := self._job.metric) and name in metrics:
            self.with_metric += 1
            if self.with_metric in rungs:
                value = self.summaries.take_rung_value(is_auto=self._job.has_auto_rungs)
                at_rung = AtRung(self.reports, self.with_metric, value, not self._broken)
            if self.with_metric in self._job.generations:
                self.generation = self.with_metric
        self._latest |= metrics
        self._counted, self.reports = self.summaries.counted(), self.reports + 1
        return Reported(self.reports - 1, self.step, metrics, counted=self._counted), at_rung

    def _send_summaries(self) -> None:
        if self._job.leads and not self.pruned and (counted := self.summaries.counted()) != self._counted:
            self._counted = counted
            self._channel.send(Summarized(self.reports, counted))

    def _note_if_best(self, metrics: Metrics) -> None:
        if self._job.leads and not self.pruned and self.summaries.note_if_best(metrics):
            self._keep_state()

    def _note_bounds(self, metrics: Metrics) -> None:
        for bound in (bound for bound in self._job.bounds if bound.name in metrics):
            (self._broken.add if bound.excess(metrics[bound.name]) else self._broken.discard)(bound.name)
