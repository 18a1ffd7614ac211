"""Optuna's TPE, with the sweep's own distributions as its priors.

Each suggestion has a study of its own, because Optuna cannot change a result, as a promoted trial needs.
"""

import math
from collections.abc import Container, Iterator, Sequence
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.trial import FrozenTrial, TrialState

from tuner.engine.search.evidence import Outcome, Rank
from tuner.engine.search.scales import scale_of
from tuner.spec.space import Leaf, Point, Space

_ASKS_FOR_A_NEW_POINT = 8


class Tpe:
    def __init__(self, space: Space) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space, self._objectives = space, 1
        self._scales = {leaf.names: scale_of(leaf.parameter) for leaf in space.leaves}
        self._distributions = {
            names: CategoricalDistribution(range(scale.choices)) if scale.choices else FloatDistribution(0, 1)
            for names, scale in self._scales.items()
        }
        self._converted: dict[Outcome, FrozenTrial] = {}

    def propose(self, outcomes: Sequence[Outcome], seed: int) -> Iterator[Point]:
        """Yields more points in case the first has been tried. `outcomes` are in their trials' order."""
        if (objectives := max(1, *(len(each.scores) for each in outcomes))) != self._objectives:
            self._converted, self._objectives = (
                {},
                objectives,
            )  # an objective's first result shows their count
        self._converted = {each: self._converted.get(each) or self._convert(each) for each in outcomes}
        for place, trial in enumerate(self._converted.values(), _ASKS_FOR_A_NEW_POINT):
            trial.number = place  # TPE gives later trials more weight. The lowest numbers are for new ones
        # With several objectives, TPE takes the pruned trials in the order in which they are listed.
        ranked = [self._converted[outcome] for outcome in sorted(outcomes, key=_order, reverse=True)]
        study = optuna.create_study(
            storage=_GivenTrials(ranked),
            directions=["maximize"] * self._objectives,
            sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=0, constant_liar=True),
        )
        return (self._point_of(study.ask()) for _ in range(_ASKS_FOR_A_NEW_POINT))

    def _convert(self, outcome: Outcome) -> FrozenTrial:
        """TPE ranks completed trials first, then pruned ones by how far they got, then the rest."""
        point, result = self._space.point(outcome.params), dict[str, Any](state=TrialState.PRUNED)
        if outcome.progress is None:
            result = {"state": TrialState.RUNNING}
        elif outcome.progress == math.inf:
            result = {"values": outcome.scores}
        elif outcome.progress and self._objectives == 1:
            result["intermediate_values"] = {int(outcome.progress): outcome.scores[0]}
        return optuna.trial.create_trial(
            params={repr(names): self._scales[names].to_search(value) for names, value in point.items()},
            distributions={repr(names): self._distributions[names] for names in point},
            constraints={"excess": outcome.excess} if outcome.excess else None,
            **result,
        )

    def _point_of(self, trial: optuna.Trial) -> Point:
        def choose(leaf: Leaf) -> Any:
            scale, name = self._scales[leaf.names], repr(leaf.names)
            if scale.choices:
                return scale.to_value(trial.suggest_categorical(name, range(scale.choices)))
            return scale.to_value(trial.suggest_float(name, 0, 1))

        return self._space.build(choose)


def _order(outcome: Outcome) -> tuple[float, Rank]:
    return outcome.progress or 0, outcome.rank()


class _GivenTrials(optuna.storages.InMemoryStorage):
    """Shows a study these trials. Adding them would copy and check each one, for every suggestion."""

    def __init__(self, trials: list[FrozenTrial]) -> None:
        super().__init__()
        self._given = trials

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        return [trial for trial in self._given if states is None or trial.state in states]
