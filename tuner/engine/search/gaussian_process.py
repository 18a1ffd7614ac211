"""A Gaussian process over the ranks of results, which proposes the points with the highest upper bound.

TPE keeps to the first good region that it finds, while this goes on to try others. Ranks make results at
different rungs, and failures, comparable. Since they always have the same spread, the settings are constants.
They were chosen on LCBench, and for trials that all complete, on test functions.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.engine.search.evidence import Outcome, Rank
from tuner.engine.search.scales import scale_of
from tuner.spec import domains
from tuner.spec.space import Condition, Names, Point, Space

Array = NDArray[np.float64]

_SQUARED_LENGTH_SCALE = 1 / 7  # for each parameter that varies
_SQUARED_DISTANCE_OF_CHOICES = 0.5
_WEIGHT_OF_ALL_LAGS = 0.05

# A trial that stops early costs little, so more is explored, and its result says less. These go from their
# first value to their second with the share of the results that are of such trials.
_DEVIATIONS_ADDED, _STEP, _NOISE = (1.0, 4.0), (0.1, 0.35), (0.01, 0.1)

# Candidates are random points, and random steps from the best results.
_CANDIDATES, _RANDOM_CANDIDATES, _BEST_RESULTS = 200, 50, 5
_CHANCE_OF_A_NEW_CHOICE = 0.3
_MARGIN = 0.005  # the quantiles 0 and 1 of a normal distribution are infinite
_MOST_VALUES_TO_ROUND_TO = 32


class GaussianProcess:
    """A point's place has a coordinate for each parameter, which is NaN if `when` leaves it out."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._scales = {leaf.names: scale_of(leaf.parameter) for leaf in space.leaves}
        self._columns = {names: column for column, names in enumerate(self._scales)}
        self._choices = np.array([scale.choices or 0 for scale in self._scales.values()])
        self._few_values = {  # by column, the coordinates of a number that has few values
            column: np.array([self._scales[leaf.names].to_search(axis.at(n)) for n in range(axis.length)])
            for column, leaf in enumerate(space.leaves)
            if not self._choices[column]
            if (axis := domains.axis(leaf.parameter, drawable=True))
            if axis.length <= _MOST_VALUES_TO_ROUND_TO
        }
        self._places: dict[Outcome, list[float]] = {}

    def propose(self, outcomes: Sequence[Outcome], seed: int) -> Iterator[Point]:
        """A trial without a result lowers the deviation around it, and leaves the mean as it is."""
        self._places = {each: self._places.get(each) or self._place(each) for each in outcomes}
        ranks = _ranks([outcome for outcome in outcomes if outcome.progress is not None], seed)
        results = sorted(ranks, key=ranks.__getitem__, reverse=True)
        pending = [outcome for outcome in outcomes if outcome.progress is None]
        known, count = np.array([self._places[each] for each in results + pending], float), len(results)
        stopped = sum(0 < (result.progress or 0) < np.inf for result in results) / count
        deviations, step, noise = (a + stopped * (b - a) for a, b in (_DEVIATIONS_ADDED, _STEP, _NOISE))
        candidates = self._candidates(known[: min(count, _BEST_RESULTS)], step, np.random.default_rng(seed))
        among_known = self._kernel(known, known) + noise * np.eye(len(known))
        across = self._kernel(known, candidates)
        scores = [NormalDist().inv_cdf(share) for share in _shares([ranks[each] for each in results])]
        mean = np.linalg.solve(among_known[:count, :count], scores) @ across[:count]
        variance = 1 - (across * np.linalg.solve(among_known, across)).sum(axis=0)
        upper_bound = mean + deviations * np.sqrt(variance.clip(0))
        return map(self._point, candidates[np.argsort(-upper_bound, kind="stable")])

    def _candidates(self, best: Array, step: float, rng: np.random.Generator) -> Array:
        shape, is_choice = (_CANDIDATES, len(self._choices)), self._choices > 0
        drawn = rng.random(shape)
        drawn = np.where(is_choice, np.floor(drawn * self._choices), drawn)
        starts = rng.choice(best, _CANDIDATES)
        starts = np.where(np.isnan(starts), drawn, starts)
        candidates = np.where(
            is_choice,
            np.where(rng.random(shape) < _CHANCE_OF_A_NEW_CHOICE, drawn, starts),
            rng.normal(starts, step),
        )
        candidates[:_RANDOM_CANDIDATES] = drawn[:_RANDOM_CANDIDATES]
        candidates[:, ~is_choice] = candidates[:, ~is_choice].clip(_MARGIN, 1 - _MARGIN)
        for column, values in self._few_values.items():
            candidates[:, column] = values[abs(candidates[:, [column]] - values).argmin(axis=1)]
        for column, leaf in enumerate(self._space.leaves):
            for condition in leaf.conditions:
                candidates[~self._holds(condition, candidates), column] = np.nan
        return candidates

    def _holds(self, condition: Condition, places: Array) -> NDArray[np.bool_]:
        on, coordinates = condition.on, places[:, self._columns[condition.on]]
        present = np.unique(coordinates[~np.isnan(coordinates)])
        allowed = [each for each in present if condition.holds({on: self._value(on, each)})]
        return np.isin(coordinates, allowed)

    def _kernel(self, rows: Array, columns: Array) -> Array:
        """The Matern kernel of smoothness 5/2. An absent number is at its median. An absent choice is new."""
        rows, columns = np.nan_to_num(rows, nan=0.5), np.nan_to_num(columns, nan=0.5)
        squared, varying = np.zeros((len(rows), len(columns))), np.flatnonzero(self._choices != 1)
        for index in varying:
            gaps = np.subtract.outer(rows[:, index], columns[:, index])
            squared += _SQUARED_DISTANCE_OF_CHOICES * (gaps != 0) if self._choices[index] else gaps**2
        distance = np.sqrt(5 * squared / (_SQUARED_LENGTH_SCALE * max(len(varying), 1)))
        kernel: Array = (1 + distance + distance**2 / 3) * np.exp(-distance)
        return kernel

    def _place(self, outcome: Outcome) -> list[float]:
        point = self._space.point(outcome.params)
        return [scale.to_search(point[n]) if n in point else np.nan for n, scale in self._scales.items()]

    def _point(self, place: Array) -> Point:
        return self._space.build(lambda leaf: self._value(leaf.names, place[self._columns[leaf.names]]))

    def _value(self, names: Names, coordinate: float) -> Any:
        scale = self._scales[names]
        return scale.to_value(int(coordinate) if scale.choices else float(coordinate))


def _ranks(results: Sequence[Outcome], seed: int) -> dict[Outcome, Rank]:
    """Higher is better. A result that has several objectives counts by the one in which it lags most.

    Each suggestion gives the objectives new weights, as in ParEGO, so suggestions spread over the front.
    """
    ranks = {result: result.rank() for result in results}
    if several := [result for result in results if len(result.scores) > 1]:
        lags = 1 - np.array([_shares(scores) for scores in zip(*(r.scores for r in several), strict=True)]).T
        lags *= np.random.default_rng([seed, 1]).dirichlet(np.ones(lags.shape[1]))
        for result, lag in zip(
            several, lags.max(axis=1) + _WEIGHT_OF_ALL_LAGS * lags.sum(axis=1), strict=True
        ):
            ranks[result] = (*ranks[result][:2], -lag)
    return ranks


def _shares(values: Sequence[Any]) -> list[float]:
    """For each value, the share of all that are lower. Equal ones count half."""
    ordered = sorted(values)
    return [(bisect_left(ordered, v) + bisect_right(ordered, v)) / (2 * len(values)) for v in values]
