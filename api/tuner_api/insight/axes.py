"""Maps a parameter's values to a chart axis, which is linear, logarithmic or categorical."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tuner.db.reading.overview import TrialSummary
from tuner.metrics import display
from tuner.spec import domains
from tuner.spec.space import Leaf
from tuner_api.insight.leaderboard import ABSENT, value_of

_MAX_UNUSED = 12  # of more choices than this, an axis has only those that a trial has
_MAX_LISTED = 30  # more listed numbers than this are placed as those of a range are
_LOG_SCALE_RATIO = 50  # and on a log axis, if the largest is this many times the smallest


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
        known = [*choices, *present]
        is_ordered = all(map(_is_number, known))
        if is_ordered and not 0 < len(choices) <= _MAX_LISTED and all(abs(value) < 1e300 for value in known):
            is_wide = bool(choices) and max(choices) >= _LOG_SCALE_RATIO * min(choices)
            is_log = (is_wide or "log" in leaf.parameter.distribution) and min(known, default=0) > 0
            return cls(leaf.label, [None if value is ABSENT else value for value in values], None, is_log)
        # Listed numbers are evenly spaced too: on any scale, some lists would pile up.
        used = set(map(domains.key, present if len(choices) > _MAX_UNUSED else known))
        keyed = ((domains.key(value), value) for value in (sorted(known) if is_ordered else known))
        shown = {key: value for key, value in keyed if key in used}
        indexes = {key: index for index, key in enumerate(shown)}
        positions = [None if v is ABSENT else float(indexes[domains.key(v)]) for v in values]
        return cls(leaf.label, positions, list(map(full_text_of, shown.values())), False, is_ordered)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def text_of(value: Any) -> str:
    """Format a parameter or a metric as it would be written in a sweep file."""
    if value is ABSENT:
        return ""
    # Rounding must not change a number that is short enough to have been typed, nor make 0.99999 a 1.
    is_small = type(value) is float and abs(value) < 1e3
    if is_small and (float(f"{value:.7g}") == value or display(value) == "1"):
        return f"{value:.12g}" if value < 1 else f"{value:.7g}"
    return display(value) if type(value) in (int, float, str) else json.dumps(value, ensure_ascii=False)


def full_text_of(value: Any) -> str:
    return repr(value) if type(value) is float else text_of(value)
