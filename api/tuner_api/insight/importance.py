"""Parameter importance: how much worse a model predicts unseen trials when one parameter is shuffled."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tuner.states import State
from tuner_api.insight.axes import Axis
from tuner_api.insight.leaderboard import Leaderboard, finite
from tuner_api.insight.lru_cache import LruCache

STATES = (State.COMPLETED, State.PRUNED)
MIN_TRIALS = 10

# Shares are mostly chance unless the model explains this much of the variance, and that of this many trials.
_MIN_EXPLAINED, _MIN_EXPLAINED_TRIALS = 0.2, 8
_MAX_TRIALS = 1000
_FEW_TRIALS, _FEW_COLUMNS = 100, 40  # with more, a Gaussian process is slow to fit
_FOLDS, _TREES, _SHUFFLES = 5, 40, 8
_MAX_CATEGORIES = 30
_OUTLIERS = 0.05  # this share of the results at each end counts as less extreme than it is

Array = NDArray[np.float64]
Predict = Callable[[Array], Array]


@dataclass(frozen=True)
class Importance:
    shares: dict[str, float]  # largest first. They add up to 1, and are left out if they may be chance
    explained: float  # the share of the results' variance that the model predicts
    trials: int


_cache: LruCache[dict[int, Importance]] = LruCache(dict, max_size=64)


def of(sweep_id: str, leaderboard: Leaderboard, metric: str) -> Importance | None:
    """Use the values of completed and pruned trials. Return None if too few of them differ."""
    ended = (trial for trial in leaderboard.trials if trial.state in STATES)
    trials = [trial for trial in ended if finite(trial, metric) is not None]
    if len(trials) < MIN_TRIALS or len({trial.metrics[metric] for trial in trials}) == 1:
        return None
    with _cache.entry(f"{sweep_id} {metric}") as cached:
        if len(trials) not in cached:
            cached.clear()
            # Every nth trial of a grid could have the same value of a parameter.
            used = [trials[i] for i in np.random.default_rng(0).permutation(len(trials))[:_MAX_TRIALS]]
            axes = [Axis.of(leaf, used) for leaf in leaderboard.varied]
            cached[len(trials)] = estimate(axes, [float(trial.metrics[metric]) for trial in used])
        return cached[len(trials)]


def estimate(axes: list[Axis], results: list[float]) -> Importance:
    """Use the better model. A forest needs many trials, and a Gaussian process a smooth metric."""
    rng, count = np.random.default_rng(0), len(results)
    axes = [axis for axis in axes if len(set(axis.values) - {None}) > 1]
    if not axes:
        return Importance({}, 0, count)
    columns, targets = [_columns(axis, rng) for axis in axes], _standardized(results)
    is_small = count <= _FEW_TRIALS and sum(each.shape[1] for each in columns) <= _FEW_COLUMNS
    models = [_forest, _gaussian_process] if is_small else [_forest]
    error, losses = min((_errors(fit, columns, targets) for fit in models), key=lambda pair: pair[0])
    explained, losses = max(0.0, 1 - error / count), losses.clip(min=0)
    if explained < max(_MIN_EXPLAINED, _MIN_EXPLAINED_TRIALS / count) or not losses.any():
        return Importance({}, explained, count)
    shares = {axes[i].label: float(losses[i] / losses.sum()) for i in np.argsort(-losses, kind="stable")}
    return Importance(shares, explained, count)


def _errors(
    fit: Callable[[Array, Array], Predict], columns: list[Array], targets: Array
) -> tuple[float, Array]:
    """Return the squared error on unseen trials, and what shuffling each parameter adds to it."""
    rng, count = np.random.default_rng(0), len(targets)
    features, error, losses = np.hstack(columns), 0.0, np.zeros(len(columns))
    owners = np.repeat(np.arange(len(columns)), [each.shape[1] for each in columns])
    for unseen in np.array_split(rng.permutation(count), _FOLDS):
        seen = np.setdiff1d(np.arange(count), unseen)
        predict = fit(features[seen], targets[seen])
        own = np.square(predict(features[unseen]) - targets[unseen]).sum()
        error += own
        rows = np.tile(unseen, _SHUFFLES)
        others = features[rng.integers(count, size=len(rows))]
        for index in range(len(columns)):
            predicted = predict(np.where(owners == index, others, features[rows]))
            losses[index] += np.square(predicted - targets[rows]).sum() / _SHUFFLES - own
    return float(error), losses


def _forest(features: Array, targets: Array) -> Predict:
    from sklearn.ensemble import ExtraTreesRegressor  # slow to import, and only this chart needs it

    predict: Predict = ExtraTreesRegressor(_TREES, random_state=0).fit(features, targets).predict
    return predict


def _gaussian_process(features: Array, targets: Array) -> Predict:
    """It learns a length scale for each column, and so ignores the columns that do not matter."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels
    from threadpoolctl import threadpool_limits

    shape = kernels.RBF(np.ones(features.shape[1]), (0.2, 30))
    kernel = kernels.ConstantKernel(2, "fixed") * shape + kernels.WhiteKernel(0.1, (0.02, 2))
    # Ignored columns reach their bound, as they should. `catch_warnings` is not safe in threads.
    warnings.filterwarnings("ignore", category=ConvergenceWarning, module="sklearn.gaussian_process")
    with threadpool_limits(1, "blas"):  # more threads are slower on such small matrices, and delay trials
        predict: Predict = GaussianProcessRegressor(kernel).fit(features, targets).predict
    return predict


def _columns(axis: Axis, rng: np.random.Generator) -> Array:
    """A column for each category, or one with the numbers' ranks, which are the same on any scale.

    A trial that lacks a conditional parameter gets another trial's value. Otherwise the parameter's absence
    would take the credit for the one that it depends on.
    """
    present = [value for value in axis.values if value is not None]
    values = [present[rng.integers(len(present))] if value is None else value for value in axis.values]
    distinct, ranks = np.unique(np.array(values, dtype=float), return_inverse=True)
    is_categorical = axis.names and not axis.is_ordered and 2 < len(distinct) <= _MAX_CATEGORIES
    return np.eye(len(distinct))[ranks] if is_categorical else ranks[:, None] / (len(distinct) - 1)


def _standardized(results: list[float]) -> Array:
    """One diverged trial must not decide the answer."""
    values = np.array(results)
    low, high = np.quantile(values, [_OUTLIERS, 1 - _OUTLIERS], method="closest_observation")
    values = values.clip(low, high) if low < high else values
    values /= np.abs(values).max()  # so that the squares cannot overflow
    standardized: Array = (values - values.mean()) / values.std()
    return standardized
