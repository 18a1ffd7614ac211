"""A Gaussian process over the ranks of results, which proposes the points with the highest upper bound.

TPE keeps to the first good region that it finds, while this goes on to try others. Ranks make results at
different rungs, and failures, comparable. Since they always have the same spread, the settings are constants.
They were chosen on LCBench.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from tuner.engine.tune.evidence import Outcome
from tuner.engine.tune.scales import scale_of
from tuner.spec import domains
from tuner.spec.space import Point, Space

Array = NDArray[np.float64]

_SQUARED_LENGTH_SCALE = 1 / 7  # for each parameter that varies
_SQUARED_DISTANCE_OF_CHOICES = 0.5
_NOISE = 0.1
_DEVIATIONS_ADDED = 4.0

# Candidates are random points, and random steps from the best results.
_CANDIDATES, _RANDOM_CANDIDATES, _BEST_RESULTS = 200, 50, 5
_STEP, _CHANCE_OF_A_NEW_CHOICE = 0.35, 0.3
_MARGIN = 0.005  # the quantiles 0 and 1 of a normal distribution are infinite
_MOST_VALUES_TO_ROUND_TO = 32


class GaussianProcess:
    """For a space without conditions."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._scales = {leaf.names: scale_of(leaf.parameter) for leaf in space.leaves}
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
        results = sorted((o for o in outcomes if o.progress is not None), key=Outcome.rank, reverse=True)
        pending = [outcome for outcome in outcomes if outcome.progress is None]
        known, count = np.array([self._places[each] for each in results + pending], float), len(results)
        candidates = self._candidates(known[: min(count, _BEST_RESULTS)], np.random.default_rng(seed))
        among_known = self._kernel(known, known) + _NOISE * np.eye(len(known))
        across = self._kernel(known, candidates)
        mean = np.linalg.solve(among_known[:count, :count], _normal_scores(results)) @ across[:count]
        variance = 1 - (across * np.linalg.solve(among_known, across)).sum(axis=0)
        upper_bound = mean + _DEVIATIONS_ADDED * np.sqrt(variance.clip(0))
        return map(self._point, candidates[np.argsort(-upper_bound, kind="stable")])

    def _candidates(self, best: Array, rng: np.random.Generator) -> Array:
        shape, is_choice = (_CANDIDATES, len(self._choices)), self._choices > 0
        drawn = rng.random(shape)
        drawn = np.where(is_choice, np.floor(drawn * self._choices), drawn)
        starts = rng.choice(best, _CANDIDATES)
        candidates = np.where(
            is_choice,
            np.where(rng.random(shape) < _CHANCE_OF_A_NEW_CHOICE, drawn, starts),
            rng.normal(starts, _STEP),
        )
        candidates[:_RANDOM_CANDIDATES] = drawn[:_RANDOM_CANDIDATES]
        candidates[:, ~is_choice] = candidates[:, ~is_choice].clip(_MARGIN, 1 - _MARGIN)
        for column, values in self._few_values.items():
            candidates[:, column] = values[abs(candidates[:, [column]] - values).argmin(axis=1)]
        return candidates

    def _kernel(self, rows: Array, columns: Array) -> Array:
        """The Matern kernel of smoothness 5/2."""
        squared, varying = np.zeros((len(rows), len(columns))), np.flatnonzero(self._choices != 1)
        for index in varying:
            gaps = np.subtract.outer(rows[:, index], columns[:, index])
            squared += _SQUARED_DISTANCE_OF_CHOICES * (gaps != 0) if self._choices[index] else gaps**2
        distance = np.sqrt(5 * squared / (_SQUARED_LENGTH_SCALE * max(len(varying), 1)))
        kernel: Array = (1 + distance + distance**2 / 3) * np.exp(-distance)
        return kernel

    def _place(self, outcome: Outcome) -> list[float]:
        point = self._space.point(outcome.params)
        return [scale.to_search(point[names]) for names, scale in self._scales.items()]

    def _point(self, place: Array) -> Point:
        return {
            names: scale.to_value(int(coordinate) if scale.choices else float(coordinate))
            for (names, scale), coordinate in zip(self._scales.items(), place, strict=True)
        }


def _normal_scores(results: Sequence[Outcome]) -> list[float]:
    """The quantiles of a standard normal distribution at the results' ranks. Ties share their mean rank."""
    ranks = [result.rank() for result in results]
    ordered, quantile = sorted(ranks), NormalDist().inv_cdf
    return [quantile((bisect_left(ordered, r) + bisect_right(ordered, r)) / (2 * len(ranks))) for r in ranks]
