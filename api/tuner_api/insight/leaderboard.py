"""Ranks, sorts and samples the trials of a sweep."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any, cast

from sqlalchemy.orm import Session

from tuner.db.reading import overview, queries, ranking
from tuner.db.reading.overview import TrialSummary
from tuner.db.tables import TrialRow
from tuner.metrics import EncodedMetrics, encode_value
from tuner.spec.space import Leaf, Space
from tuner.spec.sweep import SweepSpec
from tuner.states import State
from tuner_api.insight.lru_cache import LruCache

ABSENT: Any = object()  # the value of a conditional parameter that a trial does not have

# Caches each sweep's trials up to its first unfinished one. A trial that has ended changes only on a
# request, which raises the revision.
_ended_trials: LruCache[list[TrialSummary]] = LruCache(list, max_size=16)


@dataclass(frozen=True)
class Leaderboard:
    spec: SweepSpec
    trials: list[TrialSummary]  # sorted by number
    space: Space  # with the parameters that an objective has asked for

    @classmethod
    def of(cls, session: Session, sweep_id: str) -> "Leaderboard":
        sweep = queries.sweep(session, sweep_id)
        spec = SweepSpec.model_validate(sweep.spec)
        with _ended_trials.entry((sweep_id, sweep.revision)) as ended:
            lines = overview.trial_lines(session, sweep_id, ended[-1].number + 1 if ended else 0)
            rest = [_with_counted_values(spec, trial) for trial in lines]
            trials = ended + rest
            ended += takewhile(lambda trial: trial.state.ended, rest)
        ran = overview.running_seconds(session, sweep_id)
        trials = [replace(t, seconds=ran[t.id]) if t.id in ran else t for t in trials]
        return cls(spec, trials, spec.space_with(sweep.asked))

    @cached_property
    def ranked(self) -> list[TrialSummary]:
        """The trials, best first: feasible results by their value, then the others that have a value."""
        if self.spec.repeats == 1:
            return sorted(self.trials, key=ranking.order)
        return cast(list[TrialSummary], ranking.in_order(self.configurations))

    @cached_property
    def configurations(self) -> list[ranking.Configuration]:
        return ranking.configurations(self.trials, self.spec.repeats)

    @cached_property
    def front(self) -> set[str]:
        """The ids of the trials on the Pareto front, if the sweep has several objectives."""
        others = self.spec.objectives[1:]
        front = ranking.pareto_front(self.configurations, others) if others else []
        return {trial.id for configuration in front for trial in configuration.counted}

    @cached_property
    def varied(self) -> list[Leaf]:
        return [leaf for leaf in self.space.leaves if leaf.parameter.distribution != "constant"]

    @cached_property
    def metric_names(self) -> list[str]:
        """The names of all reported metrics, with the sweep's metric first."""
        own = self.spec.metric_names
        return list(dict.fromkeys([*own, *(name for trial in self.trials for name in trial.metrics)]))

    def values(self, metric: str | None) -> list[float | str | None]:
        return [trial.metrics.get(metric or "") for trial in self.trials]

    def chosen_metric(self, wanted: str | None) -> str | None:
        return wanted if wanted in self.metric_names else next(iter(self.metric_names), None)

    def sorted_by(self, key: str) -> list[TrialSummary]:
        """Sort by a column, such as `number`, `metric:NAME` or `param:NAME`.

        A leading `-` sorts in descending order. Trials without a value come last.
        """
        descending, (kind, _, name) = key.startswith("-"), key.removeprefix("-").partition(":")
        leaf = next((leaf for leaf in self.varied if leaf.label == name), None)
        if kind == "metric":
            values = [float(trial.metrics.get(name, math.nan)) for trial in self.trials]
        elif kind == "param" and leaf:
            values = [value_of(trial.params, leaf) for trial in self.trials]
        elif kind in ("number", "state", "step", "workers", "seconds"):
            values = [getattr(trial, kind) for trial in self.trials]
        else:
            return self.ranked[::-1] if descending else self.ranked
        pairs = list(zip(values, self.trials, strict=True))
        known = [(_sort_key(value), trial) for value, trial in pairs if _has_value(value)]
        known.sort(key=lambda pair: pair[0], reverse=descending)
        return [trial for _, trial in known] + [trial for value, trial in pairs if not _has_value(value)]

    def sample(self, limit: int, ranked: Sequence[TrialSummary]) -> list[TrialSummary]:
        """Choose up to `limit` trials for a chart: the best, the running, and an even sample of the rest."""
        running = [trial for trial in ranked if trial.state is State.RUNNING][: limit // 3]
        numbers = {trial.number for trial in [*ranked[: limit // 3], *running]}
        rest = [trial.number for trial in ranked if trial.number not in numbers]
        remaining = min(limit - len(numbers), len(rest))
        numbers.update(rest[index * len(rest) // remaining] for index in range(remaining))
        return [trial for trial in ranked if trial.number in numbers]


def _with_counted_values(spec: SweepSpec, trial: TrialSummary) -> TrialSummary:
    metrics = trial.metrics | counted_values(spec, trial)
    return trial if metrics == trial.metrics else replace(trial, metrics=metrics)


def counted_values(spec: SweepSpec, trial: TrialSummary | TrialRow) -> EncodedMetrics:
    """Tables and charts show for each objective the value that counts, which may not be the last."""
    counted = dict(trial.other_values or {})
    if spec.metric and trial.value is not None:
        counted[spec.metric.name] = encode_value(trial.value)
    elif spec.metric and trial.reports and spec.metric.name in trial.metrics:
        counted[spec.metric.name] = encode_value(math.nan)  # as a mean is, if any report in it is
    return counted


def value_of(params: Mapping[str, Any], leaf: Leaf) -> Any:
    value: Any = params
    for name in leaf.names:
        value = value.get(name, ABSENT) if isinstance(value, Mapping) else ABSENT
    return value


def flat_params(space: Space, params: Mapping[str, Any]) -> Iterator[tuple[Leaf, Any]]:
    return ((leaf, value) for leaf in space.leaves if (value := value_of(params, leaf)) is not ABSENT)


def finite(trial: TrialSummary, metric: str) -> float | None:
    value = trial.metrics.get(metric)
    return None if value is None or isinstance(value, str) else value


def _has_value(value: Any) -> bool:
    return value is not ABSENT and value == value


def _sort_key(value: Any) -> tuple[bool, float, str]:
    """Sort numbers before other values, because a list of choices may mix types."""
    return (False, value, "") if isinstance(value, int | float) else (True, 0, str(value))
