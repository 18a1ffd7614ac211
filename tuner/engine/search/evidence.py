"""Turns a sweep's trials into what `bayes` learns from: one outcome for each configuration."""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from statistics import fmean
from typing import Any

from tuner.engine.messages import Asked, Observation, RungScore
from tuner.engine.search.lag import Lag
from tuner.engine.search.rungs import LARGEST, finite
from tuner.spec.sampling import derive
from tuner.spec.sweep import SweepSpec
from tuner.states import State
from tuner.suggesting.answers import Proposal

# A suggestion takes time for every result. So from this many on, it uses only the best, the latest, and a
# sample of the others. TPE's good group is the best 25, and old results weigh less.
MOST_RESULTS = 400
_BEST_KEPT, _LATEST_KEPT, _OTHERS_KEPT = 25, 100, 175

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
        """Higher is better."""
        return (
            -self.excess,
            self.progress or 0,
            self.scores[objective] if objective < len(self.scores) else -math.inf,
        )


class Evidence:
    def __init__(self, spec: SweepSpec) -> None:
        self._spec, self._lag = spec, Lag(spec)

    def for_trial(self, number: int, trials: Iterable[Observation]) -> list[Outcome]:
        """`trials` are sorted by number. Cancelled ones are left out."""
        outcomes = []
        for _, group in groupby(trials, key=lambda trial: trial.number // self._spec.repeats):
            repeats = list(group)
            if self._spec.repeatable:
                rungs = self._lag.rungs_seen(number - repeats[-1].number)
                seen = [self._up_to(rungs, trial) for trial in repeats]
            else:
                seen = [self._as_it_is(trial) for trial in repeats]
            if known := [outcome for outcome in seen if outcome]:
                outcomes.append(_with_answers(known[0] if len(known) == 1 else _mean(known), repeats[0]))
        return outcomes

    def before_sweep(self, results: Iterable[Observation]) -> list[Outcome]:
        return [_with_answers(outcome, each) for each in results if (outcome := self._as_it_is(each))]

    def _as_it_is(self, trial: Observation) -> Outcome | None:
        # The best trials run longest, and a suspended one may not end before the sweep does.
        if not trial.state.ended and trial.rungs:
            return _at_rung(trial, trial.rungs[-1])
        if not trial.state.ended:
            return Outcome(trial.number, trial.params)
        if trial.state is State.CANCELLED:
            return None
        scores = (math.nan if trial.score is None else trial.score, *trial.other_scores)
        is_complete = trial.state is State.COMPLETED
        scores = scores if is_complete else scores[:1]
        if trial.state is State.FAILED or any(map(math.isnan, scores)):
            # TPE would ignore a failed trial, and go on sampling where trials crash or diverge.
            return Outcome(trial.number, trial.params, 0)
        excess = (LARGEST if is_complete else 0) if trial.excess is None else min(trial.excess, LARGEST)
        progress = math.inf if is_complete else trial.rungs[-1].rung if trial.rungs else trial.reports
        return Outcome(trial.number, trial.params, progress, tuple(map(finite, scores)), excess)

    def thinned(self, outcomes: Sequence[Outcome], number: int) -> list[Outcome]:
        results = [outcome for outcome in outcomes if outcome.progress is not None]
        if len(results) < MOST_RESULTS:
            return list(outcomes)
        kept = {outcome.number for outcome in results[-_LATEST_KEPT:]}
        for objective in range(len(self._spec.objectives)):
            kept.update(
                each.number for each in sorted(results, key=lambda o: o.rank(objective))[-_BEST_KEPT:]
            )
        others = [outcome.number for outcome in results if outcome.number not in kept]
        rng = random.Random(derive("tpe results", self._spec.seed, number))
        kept.update(rng.sample(others, min(len(others), _OTHERS_KEPT)))
        return [outcome for outcome in outcomes if outcome.progress is None or outcome.number in kept]

    def _up_to(self, rungs: int, trial: Observation) -> Outcome | None:
        if not rungs:
            return Outcome(trial.number, trial.params)
        for count, result in enumerate(trial.rungs, 1):
            if count == rungs or result.missed or result.score is None:
                return _at_rung(trial, result)
        return self._as_it_is(trial)


def _with_answers(outcome: Outcome, trial: Observation) -> Outcome:
    if outcome.progress is None:  # how much it has asked for by now depends on timing
        return replace(outcome, proposal=trial.proposal)
    return replace(outcome, asked=trial.asked) if trial.asked else outcome


def _at_rung(trial: Observation, result: RungScore) -> Outcome:
    if result.score is None:
        return Outcome(trial.number, trial.params, 0)
    excess = 0 if result.is_feasible else LARGEST
    return Outcome(trial.number, trial.params, result.rung, (finite(result.score),), excess)


def _mean(repeats: list[Outcome]) -> Outcome:
    """A configuration has got as far as its slowest repeat."""
    first, progress = repeats[0], [outcome.progress for outcome in repeats if outcome.progress is not None]
    if len(progress) < len(repeats) or not min(progress):
        return Outcome(first.number, first.params, 0 if 0 in progress else None)
    scores = tuple(map(fmean, zip(*(outcome.scores for outcome in repeats), strict=False)))
    return Outcome(first.number, first.params, min(progress), scores, max(each.excess for each in repeats))
