"""How a parameter is laid along an axis: by its numbers, their logarithms, or as a list of names."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tuner.db.overview import TrialLine
from tuner.metrics import display
from tuner.spec import domains
from tuner.spec.space import Leaf
from tuner_api.insight.board import ABSENT, value_of

_SPAN_FOR_LOGARITHMS = 50  # of a list of choices, its largest over its smallest


@dataclass(frozen=True)
class Axis:
    label: str
    values: list[float | None]  # each trial's: a number, or a place among `names`
    names: list[str] | None
    is_log: bool

    @classmethod
    def of(cls, leaf: Leaf, trials: Sequence[TrialLine]) -> "Axis":
        values = [value_of(trial.params, leaf) for trial in trials]
        present, choices = [value for value in values if value is not ABSENT], leaf.parameter.choices or []
        if not all(type(value) in (int, float) and abs(value) < 1e300 for value in [*choices, *present]):
            keys = {domains.key(value): value for value in [*choices, *present]}
            places = {key: place for place, key in enumerate(keys)}
            placed = [None if v is ABSENT else float(places[domains.key(v)]) for v in values]
            return cls(leaf.label, placed, [text_of(value) for value in keys.values()], False)
        is_wide = bool(choices) and max(choices) >= _SPAN_FOR_LOGARITHMS * min(choices)
        is_log = ("log" in leaf.parameter.distribution or is_wide) and min(
            [*choices, *present], default=0
        ) > 0
        return cls(leaf.label, [None if value is ABSENT else value for value in values], None, is_log)


def text_of(value: Any) -> str:
    """A parameter or a metric, as the sweep file would write it."""
    if value is ABSENT:
        return ""
    return display(value) if type(value) in (int, float, str) else json.dumps(value, ensure_ascii=False)
