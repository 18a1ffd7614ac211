"""`method: bayes`: Optuna's TPE, over the sweep's own distributions.

Each suggestion has a study of its own, because Optuna cannot change a result, as a promoted trial needs.
So a suggestion follows from the seed, the trial's number and the results, also after a restart.
"""

import math
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from statistics import NormalDist
from typing import Any, NamedTuple

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.trial import FrozenTrial, TrialState

from tuner.engine.messages import Observation
from tuner.engine.tune.evidence import Evidence, Outcome
from tuner.engine.tune.first_suggestions import RESULTS_BEFORE_LEARNING
from tuner.spec import domains
from tuner.spec.parameters import Parameter
from tuner.spec.sampling import Sampler, derive
from tuner.spec.space import Leaf, Point
from tuner.spec.sweep import SweepSpec
from tuner.states import State

_ASKS_FOR_A_NEW_POINT = 8
_FEWEST_WARM_RESULTS = 3  # with so many from `warm_start`, TPE needs no random trials first


class Tpe:
    def __init__(self, spec: SweepSpec, sampler: Sampler, warm_results: Sequence[Observation] = ()) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._spec, self._space, self._sampler = spec, spec.space, sampler
        self._scales = {leaf.names: _scale(leaf.parameter) for leaf in spec.space.leaves}
        self._evidence = Evidence(spec)
        self._warm = [outcome for outcome in map(self._evidence.as_it_is, warm_results) if outcome]
        self._trials: dict[int, Observation] = {}
        self._converted: dict[Outcome, FrozenTrial] = {}

    @property
    def awaited(self) -> list[int]:
        """The numbers of the trials whose results may change. A failed one may be retried."""
        return [n for n, seen in self._trials.items() if not seen.state.ended or seen.state is State.FAILED]

    def observe(self, observations: Iterable[Observation]) -> None:
        self._trials |= {seen.number: seen for seen in observations}

    def suggest(self, number: int) -> dict[str, Any]:
        configuration, repeat = divmod(number, self._spec.repeats)
        point = None if repeat or configuration < len(self._spec.first_points) else self._learnt(number)
        params = self._sampler.suggest(number) if point is None else self._space.params(point)
        self._trials[number] = Observation(number, params, State.QUEUED, None, 0)
        return params

    def _learnt(self, number: int) -> Point | None:
        outcomes = self._outcomes(number)
        needed = _FEWEST_WARM_RESULTS if len(self._warm) >= _FEWEST_WARM_RESULTS else RESULTS_BEFORE_LEARNING
        if sum(outcome.progress is not None for outcome in outcomes) < needed:
            return None
        self._converted = {each: self._converted.get(each) or self._convert(each) for each in outcomes}
        for place, trial in enumerate(self._converted.values(), _ASKS_FOR_A_NEW_POINT):
            trial.number = place  # TPE gives later trials more weight. The lowest numbers are for new ones
        # With several objectives, TPE takes the pruned trials in the order in which they are listed.
        ranked = [self._converted[outcome] for outcome in sorted(outcomes, key=Outcome.rank, reverse=True)]
        study = optuna.create_study(
            storage=_GivenTrials(ranked),
            directions=["maximize"] * len(self._spec.objectives),
            sampler=optuna.samplers.TPESampler(
                seed=derive("tpe", self._spec.seed, number) % 2**32, n_startup_trials=0, constant_liar=True
            ),
        )
        points = (self._point_of(study.ask()) for _ in range(_ASKS_FOR_A_NEW_POINT))
        return next((point for point in points if not self._sampler.would_repeat(point)), None)

    def _outcomes(self, number: int) -> list[Outcome]:
        own = self._evidence.for_trial(number, self._trials.values())
        outcomes = self._evidence.thinned([*self._warm, *own], number)
        if len(outcomes) < len(self._warm) + len(own) and not self._spec.repeatable:  # so this stays cheap
            repeats = self._spec.repeats
            kept = {outcome.number // repeats for outcome in outcomes}
            kept |= {n // repeats for n, seen in self._trials.items() if not seen.state.ended}
            self._trials = {n: seen for n, seen in self._trials.items() if n // repeats in kept}
        return outcomes

    def _convert(self, outcome: Outcome) -> FrozenTrial:
        """TPE ranks completed trials first, then pruned ones by how far they got, then the rest."""
        point, result = self._space.point(outcome.params), dict[str, Any](state=TrialState.PRUNED)
        if outcome.progress is None:
            result = {"state": TrialState.RUNNING}
        elif outcome.progress == math.inf:
            result = {"values": outcome.scores}
        elif outcome.progress and len(self._spec.objectives) == 1:
            result["intermediate_values"] = {int(outcome.progress): outcome.scores[0]}
        return optuna.trial.create_trial(
            params={repr(names): self._scales[names].to_search(value) for names, value in point.items()},
            distributions={repr(names): self._scales[names].distribution for names in point},
            constraints={"excess": outcome.excess} if outcome.excess else None,
            **result,
        )

    def _point_of(self, trial: optuna.Trial) -> Point:
        def choose(leaf: Leaf) -> Any:
            scale, name = self._scales[leaf.names], repr(leaf.names)
            if isinstance(scale.distribution, CategoricalDistribution):
                return scale.to_value(trial.suggest_categorical(name, scale.distribution.choices))
            return scale.to_value(trial.suggest_float(name, 0, 1))

        return self._space.build(choose)


class _GivenTrials(optuna.storages.InMemoryStorage):
    """Shows a study these trials. Adding them would copy and check each one, for every suggestion."""

    def __init__(self, trials: list[FrozenTrial]) -> None:
        super().__init__()
        self._given = trials

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        return [trial for trial in self._given if states is None or trial.state in states]


class _Scale(NamedTuple):
    """A parameter's distribution in Optuna, and the conversions to and from it."""

    distribution: BaseDistribution
    to_search: Callable[[Any], Any]
    to_value: Callable[[Any], Any]


def _scale(parameter: Parameter) -> _Scale:
    """A number is searched by its quantile, which makes its distribution TPE's prior."""
    axis = domains.axis(parameter, drawable=True)
    if axis and (parameter.choices is not None or axis.length == 1):
        return _Scale(CategoricalDistribution(range(axis.length)), axis.position, axis.at)
    cdf, quantile = _cdf_and_quantile(parameter)
    is_logarithmic = "log" in parameter.distribution

    def to_search(value: float) -> float:
        with suppress(ValueError):  # `q` may have rounded it to 0, which has no logarithm
            return min(max(float(cdf(math.log(value) if is_logarithmic else value)), 0.0), 1.0)
        return 0.0

    def to_value(share: float) -> float:
        number = float(quantile(min(max(share, 1e-12), 1 - 1e-12)))
        return domains.nearest(parameter, math.exp(number) if is_logarithmic else number)

    return _Scale(FloatDistribution(0, 1), to_search, to_value)


def _cdf_and_quantile(parameter: Parameter) -> tuple[Callable[[float], float], Callable[[float], float]]:
    """Of the value, or for a logarithmic distribution of its logarithm."""
    name, keys = parameter.distribution, parameter.keys
    if name.endswith("normal"):
        normal = NormalDist(keys.get("mu", 0), keys.get("sigma", 1))
        return normal.cdf, normal.inv_cdf
    if name.endswith("beta"):
        from scipy.stats import beta  # slow to import

        frozen = beta(keys.get("a", 1), keys.get("b", 1))
        return frozen.cdf, frozen.ppf
    low, high = domains.bounds(parameter)
    if "log" in name:
        low, high = math.log(low), math.log(high)
    elif name == "int_uniform":
        low, high = low - 0.5, high + 0.5
    return lambda value: (value - low) / (high - low), lambda share: low + share * (high - low)
