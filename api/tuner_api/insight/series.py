"""A trial's metrics over its steps, thinned so that no peak is lost."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy.orm import Session

from tuner.db.reading import overview
from tuner_api.insight.lru_cache import LruCache

_MAX_BUCKETS = 200


class Point(NamedTuple):
    place: int  # among this metric's values
    step: int
    value: float


class Curve(NamedTuple):
    points: list[Point]
    not_finite: int  # both counts are of all values, and not only of `points`
    not_positive: int


class Series:
    """Of each run of `width` values it keeps the lowest, the highest, and one that is not finite."""

    def __init__(self) -> None:
        self._buckets: list[list[Point]] = []
        self._width = 1
        self._ends: list[Point] = []
        self.not_finite = self.not_positive = 0

    def add(self, step: int, value: float) -> None:
        point = Point(self._ends[-1].place + 1 if self._ends else 0, step, value)
        self._ends[1:] = [point]
        self.not_finite += not math.isfinite(value)
        self.not_positive += -math.inf < value <= 0
        if point.place == self._width * _MAX_BUCKETS:
            pairs = zip(self._buckets[::2], self._buckets[1::2], strict=True)
            self._buckets, self._width = [_extremes(left + right) for left, right in pairs], 2 * self._width
        if point.place % self._width:
            self._buckets[-1].append(point)
        else:
            self._buckets[-1:] = [*map(_extremes, self._buckets[-1:]), [point]]

    def points(self) -> list[Point]:
        kept = [*self._ends, *(point for bucket in self._buckets for point in _extremes(bucket))]
        return sorted({point.place: point for point in kept}.values())


def _extremes(points: list[Point]) -> list[Point]:
    if len(points) < 3:
        return points
    finite = sorted((point for point in points if math.isfinite(point.value)), key=lambda point: point.value)
    return finite[:1] + finite[1:][-1:] + [point for point in points if not math.isfinite(point.value)][:1]


@dataclass
class _Reading:
    reports: int = 0
    series: defaultdict[str, Series] = field(default_factory=lambda: defaultdict(Series))


_readings: LruCache[_Reading] = LruCache(_Reading, max_size=256)


def curve(session: Session, trial_id: str, reports: int, metric: str) -> Curve:
    """`reports` is how many the trial has. Each is read from SQL once, and then cached."""
    # A trial that starts again from the beginning replaces all its reports, the first one included.
    with _readings.entry((trial_id, overview.first_report_time(session, trial_id))) as reading:
        for step, metrics in (
            overview.reports_from(session, trial_id, reading.reports) if reports > reading.reports else ()
        ):
            reading.reports += 1
            for name, value in metrics.items():
                reading.series[name].add(step, float(value))
        found = reading.series.get(metric, Series())
        return Curve(found.points(), found.not_finite, found.not_positive)
