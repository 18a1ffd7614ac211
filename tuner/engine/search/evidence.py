"""Turns a sweep's trials into what `bayes` learns from: one outcome for each configuration."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from statistics import fmean
from typing import Any

from tuner.engine.messages import Asked, Observation, RungScore
from tuner.engine.search.lag import Lag
from tuner.spec.sweep import SweepSpec
from tuner.states import State
from tuner.stopping.rungs import LARGEST, finite
from tuner.suggesting.answers import Proposal

# A suggestion takes time for every result, so it uses only the best and the latest.
BEST_KEPT, LATEST_KEPT = 30, 90

Rank = tuple[float, float, float]


@dataclass(frozen=True)
class Outcome:
    """`progress` is infinite for a completed trial, 0 for a failed one, and None until there is a result."""

    number: int
    params: dict[str, Any] = field(compare=False)
    progress: float | None = None
    scores: tuple[float, ...] = ()
    excess: float = 0.0
    asked: Asked = field(default_factory=dict, compare=False)
    proposal: Proposal = field(default_factory=Proposal, compare=False)

    def rank(self, objective: int = 0) -> Rank:
        """Higher is better. A trial that has stopped early has only the first objective, or none."""
        return (
            -self.excess,
            len(self.scores),
            self.scores[objective] if objective < len(self.scores) else -math.inf,
        )


class Evidence:
    def __init__(self, spec: SweepSpec) -> None:
        self._spec, self._lag = spec, Lag(spec)

    def for_trial(self, number: int, trials: Iterable[Observation], first_rung: int = 1) -> list[Outcome]:
        """`trials` are sorted by number. Those that were cancelled or stopped too early are left out."""
        outcomes = []
        for _, group in groupby(trials, key=lambda trial: trial.number // self._spec.repeats):
            repeats = list(group)
            if self._spec.repeatable:
                rungs = self._lag.rungs_seen(number - repeats[-1].number, first_rung)
                seen = [self._up_to(rungs, trial, first_rung) for trial in repeats]
            else:
                seen = [self._as_it_is(trial, first_rung) for trial in repeats]
            if known := [outcome for outcome in seen if outcome]:
                outcomes.append(_with_answers(known[0] if len(known) == 1 else _mean(known), repeats[0]))
        return outcomes

    def before_sweep(self, results: Iterable[Observation]) -> list[Outcome]:
        return [_with_answers(outcome, each) for each in results if (outcome := self._as_it_is(each, 1))]

    def thinned(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        results = [outcome for outcome in outcomes if outcome.progress is not None]
        if len(results) <= BEST_KEPT + LATEST_KEPT:
            return list(outcomes)
        kept = {outcome.number for outcome in results[-LATEST_KEPT:]}
        for objective in range(len(self._spec.objectives)):
            kept.update(each.number for each in sorted(results, key=lambda o: o.rank(objective))[-BEST_KEPT:])
        return [outcome for outcome in outcomes if outcome.progress is None or outcome.number in kept]

    def _as_it_is(self, trial: Observation, first_rung: int) -> Outcome | None:
        if trial.state is State.CANCELLED:
            return None
        # The best trials run longest, and a suspended one may not end before the sweep does.
        is_stopped_by_rule = trial.state is State.PRUNED and trial.rungs and trial.rungs[-1].missed
        if is_stopped_by_rule or (trial.rungs and not trial.state.ended):
            return self._at_rung(trial, trial.rungs, first_rung)
        if not trial.state.ended:
            return Outcome(trial.number, trial.params)
        scores = (math.nan if trial.score is None else trial.score, *trial.other_scores)
        is_complete = trial.state is State.COMPLETED
        scores = scores if is_complete else scores[:1]
        if trial.state is State.FAILED or any(map(math.isnan, scores)):
            return Outcome(trial.number, trial.params, 0)
        excess = (LARGEST if is_complete else 0) if trial.excess is None else min(trial.excess, LARGEST)
        progress = math.inf if is_complete else trial.reports
        return Outcome(trial.number, trial.params, progress, tuple(map(finite, scores)), excess)

    def _up_to(self, rungs: int, trial: Observation, first_rung: int) -> Outcome | None:
        if not rungs:
            return Outcome(trial.number, trial.params)
        for count, result in enumerate(trial.rungs, 1):
            if count == rungs or result.missed or result.score is None:
                return self._at_rung(trial, trial.rungs[:count], first_rung)
        return self._as_it_is(trial, first_rung)

    def _at_rung(self, trial: Observation, results: Sequence[RungScore], first_rung: int) -> Outcome | None:
        """At the last of these results."""
        if (last := results[-1]).score is None:
            return Outcome(trial.number, trial.params, 0)
        if last.rung < first_rung:
            return None if last.missed else Outcome(trial.number, trial.params)
        counted = results if self._spec.metric and self._spec.metric.summary == "best" else [last]
        score = max(each.score for each in counted if each.score is not None)
        return Outcome(
            trial.number, trial.params, last.rung, (finite(score),), 0 if last.is_feasible else LARGEST
        )


def _with_answers(outcome: Outcome, trial: Observation) -> Outcome:
    if outcome.progress is None:  # how much it has asked for by now depends on timing
        return replace(outcome, proposal=trial.proposal)
    return replace(outcome, asked=trial.asked) if trial.asked else outcome


def _mean(repeats: list[Outcome]) -> Outcome:
    """A configuration has got as far as its slowest repeat."""
    first, progress = repeats[0], [outcome.progress for outcome in repeats if outcome.progress is not None]
    if len(progress) < len(repeats) or not min(progress):
        return Outcome(first.number, first.params, 0 if 0 in progress else None)
    scores = tuple(map(fmean, zip(*(outcome.scores for outcome in repeats), strict=False)))
    return Outcome(first.number, first.params, min(progress), scores, max(each.excess for each in repeats))
