"""Maps a parameter's values to a chart axis, which is linear, logarithmic or categorical."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tuner.db.overview import TrialSummary
from tuner.metrics import display
from tuner.spec import domains
from tuner.spec.space import Leaf
from tuner_api.insight.leaderboard import ABSENT, value_of

_LOG_SCALE_RATIO = 50  # choices get a log axis if the largest is this many times the smallest


@dataclass(frozen=True)
class Axis:
    label: str
    values: list[float | None]  # each trial's value, or its index in `names` on a categorical axis
    names: list[str] | None
    is_log: bool
    is_ordered: bool = False  # `names` are numbers, in ascending order

    @classmethod
    def of(cls, leaf: Leaf, trials: Sequence[TrialSummary]) -> "Axis":
        values = [value_of(trial.params, leaf) for trial in trials]
        present, choices = [value for value in values if value is not ABSENT], leaf.parameter.choices or []
        if not all(type(value) in (int, float) and abs(value) < 1e300 for value in [*choices, *present]):
            keys = {domains.key(value): value for value in [*choices, *present]}
            indexes = {key: index for index, key in enumerate(keys)}
            positions = [None if v is ABSENT else float(indexes[domains.key(v)]) for v in values]
            return cls(leaf.label, positions, [full_text_of(value) for value in keys.values()], False)
        sizes = [abs(choice) for choice in choices if choice]
        if min(choices, default=1) <= 0 and sizes and max(sizes) >= _LOG_SCALE_RATIO * min(sizes):
            # No log axis can show these, and a linear one would pile up the small ones.
            ranks = {value: float(rank) for rank, value in enumerate(sorted({*choices, *present}))}
            return cls(leaf.label, list(map(ranks.get, values)), list(map(full_text_of, ranks)), False, True)
        is_wide = bool(choices) and max(choices) >= _LOG_SCALE_RATIO * min(choices)
        is_log = ("log" in leaf.parameter.distribution or is_wide) and min(
            [*choices, *present], default=0
        ) > 0
        return cls(leaf.label, [None if value is ABSENT else value for value in values], None, is_log)


def text_of(value: Any) -> str:
    """Format a parameter or a metric as it would be written in a sweep file."""
    if value is ABSENT:
        return ""
    return display(value) if type(value) in (int, float, str) else json.dumps(value, ensure_ascii=False)


def full_text_of(value: Any) -> str:
    return repr(value) if type(value) is float else text_of(value)
