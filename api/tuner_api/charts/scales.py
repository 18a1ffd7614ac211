"""Places values and labels on the axes of parallel coordinates, so that no label covers another."""

import math
from collections.abc import Sequence
from html import unescape
from itertools import accumulate, pairwise
from typing import NamedTuple
from unicodedata import east_asian_width

from tuner_api.charts.figure import labels
from tuner_api.insight.axes import Axis

# The labels' font has a fixed width, so the server knows how much room they need.
FONT = {"family": "ui-monospace, monospace", "size": 11}
_CHARACTER_PIXELS, _LINE_PIXELS, _GAP_PIXELS = 6.8, 18, 24
_MIN_PIXELS_APART = 80
_MAX_LENGTH = 40
_ABSENT_AT = -0.09
_MAX_NUMBERS, _MIN_APART = 8, 0.07  # more or closer numbers get evenly spaced labels


class Scale(NamedTuple):
    heights: list[float]  # of each trial, from 0 to 1
    ticks: list[tuple[float, str]]  # each label's height and text

    @classmethod
    def of(cls, axis: Axis) -> "Scale":
        present = sorted({value for value in axis.values if value is not None})

        def place(value: float) -> float:
            # Linear values are halved, so that the difference of two finite numbers cannot overflow.
            return present.index(value) if axis.names else math.log(value) if axis.is_log else value / 2

        low, high = (place(present[0]), place(present[-1])) if present else (0, 0)

        def height(value: float) -> float:
            return (place(value) - low) / (high - low) if high > low else 0.5

        shown = present
        is_crowded = any(b - a < _MIN_APART for a, b in pairwise(map(height, present)))
        if not axis.names and (is_crowded or len(present) > _MAX_NUMBERS):
            places = (low + (high - low) / 4 * part for part in range(5))
            shown = [math.exp(at) if axis.is_log else 2 * at for at in places]
            if all(isinstance(value, int) for value in present):
                shown = sorted(set(map(round, shown)))
        texts = [axis.names[int(value)] for value in shown] if axis.names else _distinct_texts(shown)
        ticks = list(zip(map(height, shown), labels(texts, _MAX_LENGTH), strict=True))
        heights = [_ABSENT_AT if value is None else height(value) for value in axis.values]
        return cls(heights, ticks + [(_ABSENT_AT, "absent")] * (None in axis.values))


def titles(axes: Sequence[Axis]) -> list[str]:
    names = labels([axis.label for axis in axes], _MAX_LENGTH)
    return [name + " (log)" * axis.is_log for name, axis in zip(names, axes, strict=True)]


def columns(scales: Sequence[Scale], names: Sequence[str]) -> list[int]:
    """Each axis's distance from the left edge, and then the whole width, in pixels.

    Labels are to the left of their axis, and its title is centred above it.
    """
    for_labels = [max((_pixels(text) for _, text in scale.ticks), default=0) for scale in scales]
    for_titles = [(left + right) / 2 for left, right in pairwise([0, *map(_pixels, names), 0])]
    least = [0, *[_MIN_PIXELS_APART] * (len(scales) - 1), 0]
    gaps = map(max, [*for_labels, 0], for_titles, least)
    return list(accumulate(math.ceil(gap) + _GAP_PIXELS for gap in gaps))


def pixels_for(label_count: int) -> int:
    """The room that labels need side by side, with some for the chart's margins."""
    return _LINE_PIXELS * label_count + 100


def _pixels(label: str) -> float:
    return _CHARACTER_PIXELS * sum(2 if east_asian_width(each) in "WF" else 1 for each in unescape(label))


def _distinct_texts(values: Sequence[float]) -> list[str]:
    """Round the numbers as far as they still differ, and none that is near 1 reads as 1."""
    for digits in range(3, 18):
        texts = [str(value) if isinstance(value, int) else f"{value:.{digits}g}" for value in values]
        if len(set(texts)) == len(texts) and ("1" not in texts or math.isclose(values[texts.index("1")], 1)):
            break
    return texts
