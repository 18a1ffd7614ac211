"""scikit-learn's Gaussian process, on the ranks of results. It proposes the points with the best upper bound.

Ranks make failures, broken constraints and values of any scale comparable. The constants were chosen with
`benchmarks/search.py`.
"""

import math
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import sklearn
from scipy.optimize import minimize
from scipy.special import ndtri
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from threadpoolctl import ThreadpoolController

from tuner.engine.search.evidence import Outcome, Rank
from tuner.engine.search.places import Array, Places
from tuner.spec.space import Point, Space

# The medians of the log-normal priors. A length scale's grows with the root of the number of parameters.
_LENGTH_SCALE, _NOISE = 0.35, 0.1
_BOUNDS = (1e-4, 1e2)
_GROWTH_BETWEEN_FITS = 1.25
# Added to the mean. With fewer, the search keeps to the first choice that it has tuned the numbers for.
_DEVIATIONS, _DEVIATIONS_WITH_CHOICES = 1.5, 2.5

# Candidates are random points and steps from the best results, and then smaller steps from the best of those.
_RANDOM_CANDIDATES, _CANDIDATES, _STARTS = 40, 80, 5
_STEPS = (0.2, 0.05)

_threads = ThreadpoolController()


class GaussianProcess:
    """With `always_fits`, a proposal depends on no earlier one, even if results have changed since."""

    def __init__(self, space: Space, *, always_fits: bool = False) -> None:
        self._places, self._always_fits = Places(space), always_fits
        self._kernel: Any = None
        self._fitted_below: int | None = None
        self._known: dict[Outcome, list[float]] = {}

    def propose(self, outcomes: Sequence[Outcome], seed: int) -> Iterator[Point]:
        """Yields more points in case the first has been tried. `outcomes` are in their trials' order."""
        rng = np.random.default_rng(seed)
        self._known = {each: self._known.get(each) or self._places.of(each.params) for each in outcomes}
        results = [each for each in outcomes if each.progress is not None]
        tried, running = (
            np.array([self._known[each] for each in group]).reshape(len(group), self._places.size)
            for group in (results, [each for each in outcomes if each.progress is None])
        )
        scores = _normal_scores([each.rank() for each in results])
        # One thread is faster at this size, and gives the same bits on every machine of a kind.
        with _threads.limit(limits=1), sklearn.config_context(skip_parameter_validation=True):
            if (below := _fitted_below(results[-1].number + 1)) != self._fitted_below or self._always_fits:
                count = max(sum(each.number < below for each in results), math.ceil(len(results) * 0.75))
                earlier = _normal_scores([each.rank() for each in results[:count]])
                self._kernel, self._fitted_below = self._fit(tried[:count], earlier), below
            model = self._conditioned(tried, scores)
            if len(running):  # at their predicted values, they lower only the deviation around them
                predicted = model.predict(self._places.features(running))
                model = self._conditioned(np.vstack([tried, running]), np.append(scores, predicted))
            candidates = self._ranked_candidates(model, tried[np.argsort(-scores, kind="stable")], rng)
        return map(self._places.point, candidates)

    def _fit(self, places: Array, scores: Array) -> Any:
        features = self._places.features(places)
        scales = np.full(features.shape[1], _LENGTH_SCALE * self._places.varying**0.5)
        kernel = ConstantKernel(1, _BOUNDS) * Matern(scales, _BOUNDS, nu=2.5) + WhiteKernel(_NOISE, _BOUNDS)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return GaussianProcessRegressor(kernel, optimizer=_most_probable).fit(features, scores).kernel_

    def _conditioned(self, places: Array, scores: Array) -> Any:
        """The noise is left out of the kernel, and so out of the predicted deviation."""
        model = GaussianProcessRegressor(self._kernel.k1, alpha=self._kernel.k2.noise_level, optimizer=None)
        return model.fit(self._places.features(places), scores)

    def _ranked_candidates(self, model: Any, best_first: Array, rng: np.random.Generator) -> Array:
        ranked, bounds = np.empty((0, self._places.size)), np.empty(0)
        deviations = _DEVIATIONS_WITH_CHOICES if self._places.has_choices else _DEVIATIONS
        for step in _STEPS:
            starts = rng.choice((ranked if len(ranked) else best_first)[:_STARTS], _CANDIDATES)
            new = self._places.near(starts, step, rng)
            new = new if len(ranked) else np.vstack([new, self._places.drawn(_RANDOM_CANDIDATES, rng)])
            mean, deviation = model.predict(self._places.features(new), return_std=True)
            bounds = np.append(bounds, mean + deviations * deviation)
            order = np.argsort(-bounds, kind="stable")
            ranked, bounds = np.vstack([ranked, new])[order], bounds[order]
        return ranked


def _fitted_below(trials: int) -> int:
    """The trial number below which results set the kernel. A search that is rebuilt fits to the same ones."""
    return int(_GROWTH_BETWEEN_FITS ** int(math.log(trials, _GROWTH_BETWEEN_FITS))) if trials > 0 else 0


def _normal_scores(ranks: Sequence[Rank]) -> Array:
    """Equal ranks share their mean quantile."""
    ordered = sorted(ranks)
    shares = [(bisect_left(ordered, each) + bisect_right(ordered, each)) / (2 * len(ranks)) for each in ranks]
    return np.asarray(ndtri(shares))


def _most_probable(
    objective: Callable[[Array], tuple[float, Array]], start: Array, bounds: Array
) -> tuple[Array, float]:
    """Add a standard normal prior around `start`, which holds the logarithms of the kernel's settings."""

    def with_prior(settings: Array) -> tuple[float, Array]:
        (loss, gradient), distance = objective(settings), settings - start
        return loss + float(distance @ distance) / 2, gradient + distance

    options = {"maxiter": 15, "ftol": 1e-3}
    found = minimize(with_prior, start, method="L-BFGS-B", jac=True, bounds=bounds, options=options)
    return found.x, found.fun
