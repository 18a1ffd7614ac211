"""Ranks a sweep's trials and configurations, and finds the Pareto front."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from operator import ge
from typing import Any, Protocol

from sqlalchemy import select
from sqlalchemy.orm import Session

from tuner.db.tables import SweepRow, TrialRow
from tuner.metrics import EncodedMetrics, display
from tuner.spec.policies import Metric
from tuner.states import State

_SIGNIFICANCE = 0.05
_VARY_THE_SEED = "If the code sets a fixed seed, use `trial.seed` there, or TUNER_TRIAL_SEED in a script"

# These are the SQL forms of `is_result` and `order`.
IS_RESULT = (TrialRow.state == State.COMPLETED) | (
    (TrialRow.state == State.PRUNED) & TrialRow.best_step.is_not(None)
)
ORDER = (TrialRow.score.is_(None), TrialRow.feasible.is_not(True), ~IS_RESULT, TrialRow.score.desc())


class Ranked(Protocol):
    """The columns of a trial that its rank depends on."""

    @property
    def id(self) -> str: ...
    @property
    def number(self) -> int: ...
    @property
    def state(self) -> State: ...
    @property
    def value(self) -> float | None: ...
    @property
    def score(self) -> float | None: ...
    @property
    def best_step(self) -> int | None: ...
    @property
    def other_values(self) -> EncodedMetrics | None: ...
    @property
    def feasible(self) -> bool | None: ...


def is_result(trial: Ranked) -> bool:
    """A pruned trial's last value is that of a shorter training, so it competes only by its best."""
    return trial.state is State.COMPLETED or (trial.state is State.PRUNED and trial.best_step is not None)


def order(trial: Ranked) -> tuple[bool, bool, bool, float]:
    return trial.score is None, not trial.feasible, not is_result(trial), -(trial.score or 0)


@dataclass(frozen=True)
class Configuration:
    """The trials that have the same parameters under `repeats`."""

    trials: list[Ranked]
    repeats: int
    is_one_run: bool = False  # no configuration of its sweep has repeats that differ

    @cached_property
    def counted(self) -> list[Ranked]:
        """The trials that its mean is taken over: its results, or until it has one, all that have a value."""
        with_value = [trial for trial in self.trials if trial.value is not None]
        return list(filter(is_result, with_value)) or with_value

    @property
    def mean(self) -> float | None:
        return _mean([trial.value or 0 for trial in self.counted])

    @property
    def std(self) -> float | None:
        """The sample standard deviation. Copies of one run say nothing about it."""
        if (mean := self.mean) is None or len(self.counted) < 2 or math.isinf(mean) or self.is_one_run:
            return None
        if len({trial.value for trial in self.counted}) == 1:  # their mean may be rounded
            return 0.0
        return math.hypot(*((trial.value or 0) - mean for trial in self.counted)) / math.sqrt(
            len(self.counted) - 1
        )

    @property
    def feasible(self) -> bool | None:
        known = {trial.feasible for trial in self.trials} - {None}
        return False not in known if known else None

    @property
    def results(self) -> int:
        return sum(map(is_result, self.counted))

    @property
    def has_ended(self) -> bool:
        return sum(trial.state.ended for trial in self.trials) >= self.repeats

    @cached_property
    def order(self) -> tuple[bool, bool, int, float]:
        """A mean over fewer repeats may lack the hardest fold, or the seed on which training diverged."""
        score = _mean([trial.score or 0 for trial in self.counted])
        return score is None, not self.feasible, -self.results, -(score or 0)

    def scores(self, others: Sequence[Metric]) -> tuple[float, ...] | None:
        """The mean score in each objective, or None if one is missing or NaN."""
        means = [_mean([trial.score or 0 for trial in self.counted])]
        for metric in others:
            values = (float((trial.other_values or {}).get(metric.name, math.nan)) for trial in self.counted)
            means.append(_mean(list(map(metric.score, values))))
        known = tuple(mean for mean in means if mean is not None)
        return known if len(known) == len(means) else None


def configurations(trials: Iterable[Ranked], repeats: int) -> list[Configuration]:
    """`trials` are sorted by number. The best configuration comes first."""
    groups = groupby(trials, key=lambda trial: trial.number // repeats)
    found = [Configuration(list(group), repeats) for _, group in groups]
    # One configuration's values may be equal by chance, as accuracies of 1 are.
    spreads = {each.std for each in found if repeats > 1 and each.results > 1} - {None}
    if spreads == {0}:
        found = [replace(each, is_one_run=True) for each in found]
    return sorted(found, key=lambda each: each.order)


def in_order(ranked: Sequence[Configuration]) -> list[Ranked]:
    return [trial for configuration in ranked for trial in sorted(configuration.trials, key=order)]


def pareto_front(ranked: Sequence[Configuration], others: Sequence[Metric]) -> list[Configuration]:
    """The feasible results that no other beats in one objective and equals or beats in the rest."""
    candidates = [each for each in ranked if each.feasible and each.results]
    scored = [
        (scores, each)
        for each in candidates
        if each.results == candidates[0].results and (scores := each.scores(others))
    ]
    front: list[tuple[tuple[float, ...], Configuration]] = []
    for scores, each in sorted(scored, key=lambda pair: pair[0], reverse=True):
        if not any(better != scores and all(map(ge, better, scores)) for better, _ in front):
            front.append((scores, each))
    return [each for _, each in front]


def noise_warning(ranked: Sequence[Configuration]) -> str | None:
    """Say so if the repeats show no noise, or if Welch's t-test cannot tell the best two apart."""
    if ranked and ranked[0].is_one_run:
        return (
            f"the repeats of each configuration gave the same value, so they are one run {ranked[0].repeats} "
            f"times: the spread is unknown, and the best may be the best by chance. {_VARY_THE_SEED}"
        )
    best = [each for each in ranked[:2] if each.feasible and each.results > 1 and each.std is not None]
    if len(best) < 2:
        return None
    if any(each.std for each in best):
        from scipy.stats import ttest_ind_from_stats  # slow to import

        samples = [figure for each in best for figure in (each.mean, each.std, each.results)]
        if ttest_ind_from_stats(*samples, equal_var=False).pvalue < _SIGNIFICANCE:
            return None
    elif best[0].mean != best[1].mean:
        return (
            "each of the best two configurations gave the same value in all its repeats, so these do not "
            f"show whether the difference is noise. {_VARY_THE_SEED}"
        )
    first, second = (
        f"{display(c.mean)} ± {display(c.std)} (trials {c.trials[0].number} to {c.trials[-1].number})"
        for c in best
    )
    return (
        f"the best two configurations are within noise of each other: {first} and {second}. "
        "`tuner rerun` with more --repeats may tell them apart"
    )


def of_sweep(session: Session, sweep: SweepRow) -> list[Configuration]:
    names = ("id", "number", "state", "value", "score", "best_step", "other_values", "feasible")
    query = select(*(getattr(TrialRow, name) for name in names)).where(TrialRow.sweep_id == sweep.id)
    rows: Iterable[Any] = session.execute(query.order_by(TrialRow.number))
    return configurations(rows, sweep.spec.get("repeats", 1))


def other_objectives(spec: Mapping[str, Any]) -> list[Metric]:
    return [Metric.model_validate(metric) for metric in spec.get("metrics", [])[1:]]


def best_trial(session: Session, sweep: SweepRow) -> TrialRow | None:
    """Return the feasible result with the best value. If there is none, compare all feasible trials."""
    if sweep.spec.get("repeats", 1) > 1:
        first = [each for each in of_sweep(session, sweep)[:1] if each.feasible and each.mean is not None]
        return next(
            (session.get(TrialRow, t.id) for t in in_order(first) if t.feasible and t.score is not None), None
        )
    ranked = (
        select(TrialRow)
        .where(TrialRow.sweep_id == sweep.id, TrialRow.score.is_not(None), TrialRow.feasible.is_(True))
        .order_by(TrialRow.score.desc(), TrialRow.number)
        .limit(1)
    )
    # One query for each state, since the index is sorted by score only within a state.
    queries = [ranked.where(TrialRow.state == State.COMPLETED)]
    metric = sweep.spec.get("metric", {})
    if metric.get("summary") == "best" or metric.get("name", "").endswith((".min", ".max")):
        queries.append(ranked.where(TrialRow.state == State.PRUNED, IS_RESULT))
    results = filter(None, map(session.scalar, queries))
    return min(results, key=lambda trial: (order(trial), trial.number), default=None) or session.scalar(
        ranked
    )


def _mean(values: Sequence[float]) -> float | None:
    if not values or math.isnan(total := sum(values)):
        return None
    return total / len(values)
