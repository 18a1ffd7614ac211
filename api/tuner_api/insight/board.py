"""All of a sweep's trials, ranked, with their parameters under flat names."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

from sqlalchemy.orm import Session

from tuner.db import overview, queries
from tuner.db.overview import TrialLine
from tuner.spec.space import Leaf
from tuner.spec.sweep import SweepSpec
from tuner.states import State
from tuner_api.insight.memo import Memo

ABSENT: Any = object()  # a conditional parameter that a trial does not have

# By sweep, its first trials as far as all have ended. Those never change again.
_settled: Memo[list[TrialLine]] = Memo(list, most=16)


@dataclass(frozen=True)
class Board:
    spec: SweepSpec
    trials: list[TrialLine]  # by number

    @classmethod
    def of(cls, session: Session, sweep_id: str) -> "Board":
        spec = SweepSpec.model_validate(queries.sweep(session, sweep_id).spec)
        with _settled.entry(sweep_id) as settled:
            rest = overview.trial_lines(session, sweep_id, settled[-1].number + 1 if settled else 0)
            trials = settled + rest
            settled += takewhile(lambda trial: trial.state.ended, rest)
        return cls(spec, trials)

    @cached_property
    def ranked(self) -> list[TrialLine]:
        """As `best` ranks them: the completed by their last value, then all others that have one."""
        return sorted(
            self.trials, key=lambda t: (t.score is None, t.state is not State.COMPLETED, -(t.score or 0))
        )

    @cached_property
    def varied(self) -> list[Leaf]:
        return [leaf for leaf in self.spec.space.leaves if leaf.parameter.distribution != "constant"]

    @cached_property
    def metric_names(self) -> list[str]:
        """The sweep's own comes first."""
        own = [self.spec.metric.name] if self.spec.metric else []
        return list(dict.fromkeys([*own, *(name for trial in self.trials for name in trial.metrics)]))

    def chosen_metric(self, wanted: str | None) -> str | None:
        return wanted if wanted in self.metric_names else next(iter(self.metric_names), None)

    def sorted_by(self, key: str) -> list[TrialLine]:
        """`number`, `metric:NAME` or `param:NAME`, say, and descending with a - in front. Gaps come last."""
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
        known = [(_order(value), trial) for value, trial in pairs if _is_known(value)]
        known.sort(key=lambda pair: pair[0], reverse=descending)
        return [trial for _, trial in known] + [trial for value, trial in pairs if not _is_known(value)]

    def sample(self, most: int, ranked: Sequence[TrialLine]) -> list[TrialLine]:
        """For a chart that cannot show all: the best, those that run, and an even spread of the rest."""
        running = [trial for trial in ranked if trial.state is State.RUNNING][: most // 3]
        numbers = {trial.number for trial in [*ranked[: most // 3], *running]}
        rest = [trial.number for trial in ranked if trial.number not in numbers]
        room = min(most - len(numbers), len(rest))
        numbers.update(rest[place * len(rest) // room] for place in range(room))
        return [trial for trial in ranked if trial.number in numbers]


def value_of(params: Mapping[str, Any], leaf: Leaf) -> Any:
    value: Any = params
    for name in leaf.names:
        value = value.get(name, ABSENT) if isinstance(value, Mapping) else ABSENT
    return value


def flat_params(spec: SweepSpec, params: Mapping[str, Any]) -> Iterator[tuple[Leaf, Any]]:
    return ((leaf, value) for leaf in spec.space.leaves if (value := value_of(params, leaf)) is not ABSENT)


def finite(trial: TrialLine, metric: str) -> float | None:
    value = trial.metrics.get(metric)
    return None if value is None or isinstance(value, str) else value


def _is_known(value: Any) -> bool:
    return value is not ABSENT and value == value


def _order(value: Any) -> tuple[bool, float, str]:
    """Numbers first, since a list of choices may mix them with anything."""
    return (False, value, "") if isinstance(value, int | float) else (True, 0, str(value))
