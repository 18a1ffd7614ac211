"""Hyperparameter importance, computed by Optuna's PED-ANOVA."""

import warnings
from typing import Any

from tuner.states import State
from tuner_api.insight.axes import Axis
from tuner_api.insight.leaderboard import Leaderboard, finite
from tuner_api.insight.lru_cache import LruCache

MIN_TRIALS = 6
_MAX_TRIALS = 1000

_cache: LruCache[dict[int, dict[str, float]]] = LruCache(dict, max_size=64)


def importances(sweep_id: str, leaderboard: Leaderboard) -> dict[str, float]:
    """Return each parameter's importance, from the last values of completed and pruned trials.

    The values add up to 1. The result is empty if there are too few trials.
    """
    if (metric := leaderboard.spec.metric) is None:
        return {}
    trials = [
        t
        for t in leaderboard.trials
        if t.state in (State.COMPLETED, State.PRUNED) and finite(t, metric.name) is not None
    ]
    if len(trials) < MIN_TRIALS or len({trial.score for trial in trials}) == 1:
        return {}
    with _cache.entry(sweep_id) as cached:
        if len(trials) not in cached:
            cached.clear()
            used = trials[:: -(-len(trials) // _MAX_TRIALS)]
            axes = [Axis.of(leaf, used) for leaf in leaderboard.varied]
            cached[len(trials)] = _evaluate(axes, [trial.score or 0.0 for trial in used])
        return cached[len(trials)]


def _evaluate(axes: list[Axis], scores: list[float]) -> dict[str, float]:
    import optuna  # slow to import, and only this chart needs it

    distributions: dict[str, Any] = {}
    for axis in axes:
        if len(values := sorted({value for value in axis.values if value is not None})) > 1:
            distributions[axis.label] = (
                optuna.distributions.CategoricalDistribution(values)
                if axis.names
                else optuna.distributions.FloatDistribution(values[0], values[-1], log=axis.is_log)
            )
    if not distributions:
        return {}
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize")
    for index, score in enumerate(scores):
        params = {
            a.label: a.values[index] for a in axes if a.label in distributions and a.values[index] is not None
        }
        own = {name: distributions[name] for name in params}
        study.add_trial(optuna.trial.create_trial(params=params, distributions=own, value=score))
    with warnings.catch_warnings(action="ignore"):
        # Use at least three trials as the top quantile. A tenth of a small sweep would be a single trial.
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=max(0.1, 3 / len(scores)))
        return optuna.importance.get_param_importances(study, evaluator=evaluator)
