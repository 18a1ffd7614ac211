"""Which parameters decide whether a trial does well, by Optuna's PED-ANOVA."""

import warnings
from typing import Any

from tuner.states import State
from tuner_api.insight.axes import Axis
from tuner_api.insight.board import Board, finite
from tuner_api.insight.memo import Memo

LEAST_TRIALS = 6
_MOST_TRIALS = 1000

_known: Memo[dict[int, dict[str, float]]] = Memo(dict, most=64)


def importances(sweep_id: str, board: Board) -> dict[str, float]:
    """Shares that add up to 1, from the last values of completed and pruned trials. Empty if too few are."""
    if (metric := board.spec.metric) is None:
        return {}
    trials = [
        t
        for t in board.trials
        if t.state in (State.COMPLETED, State.PRUNED) and finite(t, metric.name) is not None
    ]
    if len(trials) < LEAST_TRIALS or len({trial.score for trial in trials}) == 1:
        return {}
    with _known.entry(sweep_id) as known:
        if len(trials) not in known:
            known.clear()
            used = trials[:: -(-len(trials) // _MOST_TRIALS)]
            axes = [Axis.of(leaf, used) for leaf in board.varied]
            known[len(trials)] = _evaluate(axes, [trial.score or 0.0 for trial in used])
        return known[len(trials)]


def _evaluate(axes: list[Axis], scores: list[float]) -> dict[str, float]:
    import optuna  # slow to import, and most of the API's life passes without it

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
    for place, score in enumerate(scores):
        params = {
            a.label: a.values[place] for a in axes if a.label in distributions and a.values[place] is not None
        }
        own = {name: distributions[name] for name in params}
        study.add_trial(optuna.trial.create_trial(params=params, distributions=own, value=score))
    with warnings.catch_warnings(action="ignore"):
        # The best tenth of a small sweep would be a single trial.
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=max(0.1, 3 / len(scores)))
        return optuna.importance.get_param_importances(study, evaluator=evaluator)
