"""A search space without conditions as arrays. A place has a coordinate for each parameter.

That is NaN if a result lacks the parameter, as when its objective failed before it asked for it.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.engine.search.scales import scale_of
from tuner.spec import domains
from tuner.spec.space import Leaf, Names, Point, Space

Array = NDArray[np.float64]

_MARGIN = 0.001  # the quantiles 0 and 1 of a normal distribution are infinite
_MOST_VALUES_TO_ROUND_TO = 32
_MOST_FEATURES_OF_A_CHOICE = 8
_CHANCE_OF_A_NEW_CHOICE = 0.3
_PARAMETERS_IN_A_STEP = 10  # a step in more directions at once is nearly always worse in some


class Places:
    def __init__(self, space: Space) -> None:
        self._space = space
        self._scales = {leaf.names: scale_of(leaf.parameter) for leaf in space.leaves}
        self._columns = {names: column for column, names in enumerate(self._scales)}
        self._choices = np.array([scale.choices or 0 for scale in self._scales.values()])
        self.size, self.varying = len(self._choices), max(int((self._choices != 1).sum()), 1)
        self._codes = {c: self._codes_of(leaf) for c, leaf in enumerate(space.leaves) if self._choices[c] > 1}
        self.has_choices = bool(self._codes)
        self._few_values = {  # by column, the coordinates of a number that has few values
            column: np.array([self._scales[leaf.names].to_search(axis.at(n)) for n in range(axis.length)])
            for column, leaf in enumerate(space.leaves)
            if not self._choices[column]
            if (axis := domains.axis(leaf.parameter, drawable=True))
            if axis.length <= _MOST_VALUES_TO_ROUND_TO
        }

    def of(self, params: Mapping[str, Any]) -> list[float]:
        point = self._space.point(params)
        found = (scale.to_search(point[n]) if n in point else None for n, scale in self._scales.items())
        return [np.nan if coordinate is None else coordinate for coordinate in found]

    def point(self, place: Array) -> Point:
        return self._space.build(lambda leaf: self._value(leaf.names, place[self._columns[leaf.names]]))

    def features(self, places: Array) -> Array:
        """What a model measures distances in. An absent number is at its median."""
        parts = [np.nan_to_num(places[:, self._choices == 0], nan=0.5)]
        for column, codes in self._codes.items():
            parts.append(codes[np.nan_to_num(places[:, column], nan=-1).astype(int)])
        return features if (features := np.hstack(parts)).size else np.zeros((len(places), 1))

    def drawn(self, count: int, rng: np.random.Generator) -> Array:
        return self._valid(self._uniform(count, rng))

    def near(self, starts: Array, step: float, rng: np.random.Generator) -> Array:
        drawn, is_choice = self._uniform(len(starts), rng), self._choices > 0
        starts = np.where(np.isnan(starts), drawn, starts)
        chance = min(_PARAMETERS_IN_A_STEP / self.varying, 1) * np.where(
            is_choice, _CHANCE_OF_A_NEW_CHOICE, 1
        )
        moved = np.where(is_choice, drawn, rng.normal(starts, step))
        return self._valid(np.where(rng.random(starts.shape) < chance, moved, starts))

    def _uniform(self, count: int, rng: np.random.Generator) -> Array:
        shares = rng.random((count, self.size))
        return np.where(self._choices > 0, np.floor(shares * self._choices), shares)

    def _valid(self, places: Array) -> Array:
        places[:, self._choices == 0] = places[:, self._choices == 0].clip(_MARGIN, 1 - _MARGIN)
        for column, values in self._few_values.items():
            places[:, column] = values[abs(places[:, [column]] - values).argmin(axis=1)]
        return places

    def _value(self, names: Names, coordinate: float) -> Any:
        scale = self._scales[names]
        return scale.to_value(int(coordinate) if scale.choices else float(coordinate))

    def _codes_of(self, leaf: Leaf) -> Array:
        """The features of each choice, and last those of an absent one. Numbers keep their order."""
        scale = self._scales[leaf.names]
        values = [scale.to_value(position) for position in range(scale.choices or 0)]
        if len(values) == 2:
            codes = np.array([[0.0], [1.0]])
        elif all(type(value) in (int, float) for value in values):
            codes = np.argsort(np.argsort(values))[:, None] / (len(values) - 1)
        elif len(values) <= _MOST_FEATURES_OF_A_CHOICE:
            codes = np.eye(len(values))
        else:  # random directions are nearly as far apart as the axes would be
            codes = np.random.default_rng(0).normal(size=(len(values), _MOST_FEATURES_OF_A_CHOICE))
            codes /= np.linalg.norm(codes, axis=1, keepdims=True)
        return np.vstack([codes, codes.mean(axis=0)])
