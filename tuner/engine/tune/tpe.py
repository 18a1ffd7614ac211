"""`method: bayes`: Optuna's TPE, over the sweep's own distributions."""

import math
import random
from collections.abc import Callable, Iterable
from contextlib import suppress
from statistics import NormalDist
from typing import Any, NamedTuple

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.trial import FrozenTrial, TrialState

from tuner.engine.messages import Observation
from tuner.spec import domains
from tuner.spec.parameters import Parameter
from tuner.spec.sampling import Sampler, derive
from tuner.spec.space import Leaf, Point
from tuner.spec.sweep import SweepSpec
from tuner.states import State

# Until this many results are in, trials get what a random search would give them.
RESULTS_BEFORE_LEARNING = 10

# A suggestion takes time for every result in the study. So when it has this many, it keeps only the best,
# the latest, and a sample of the others. TPE's good group is the best 25, and old results weigh less.
MOST_RESULTS = 400
_BEST_KEPT, _LATEST_KEPT, _OTHERS_KEPT = 25, 100, 175

_ASKS_FOR_A_NEW_POINT = 8
_LARGEST = 1e300


class Tpe:
    def __init__(self, spec: SweepSpec, sampler: Sampler, trials_so_far: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space = spec.space
        self._first_points = len(spec.first_points)
        self._sampler = sampler
        self._scales = {leaf.names: _scale(leaf.parameter) for leaf in spec.space.leaves}
        self._seed = spec.seed
        self._study = self._new_study(trials_so_far)
        self._open: dict[int, optuna.Trial] = {}
        self._results = 0  # in the study

    @property
    def awaited(self) -> list[int]:
        """The numbers of the trials whose results it lacks."""
        return list(self._open)

    def observe(self, observations: Iterable[Observation]) -> None:
        for seen in observations:
            if seen.number not in self._open:
                self._open[seen.number] = self._add_trial(self._space.point(seen.params))
            if seen.state.ended:
                self._tell(self._open.pop(seen.number), seen)

    def suggest(self, number: int) -> dict[str, Any]:
        if self._results >= MOST_RESULTS:
            self._drop_results(number)
        learns = self._results >= RESULTS_BEFORE_LEARNING and number >= self._first_points
        for _ in range(_ASKS_FOR_A_NEW_POINT * learns):
            trial = self._study.ask()
            point = self._point_of(trial)
            if not self._sampler.would_repeat(point):
                self._open[number] = trial
                return self._space.params(point)
            self._study.tell(trial, state=TrialState.FAIL)
        params = self._sampler.suggest(number)
        self._open[number] = self._add_trial(self._space.point(params))
        return params

    def _new_study(self, trials_so_far: int) -> optuna.Study:
        # Another seed for each study, so that no draw comes twice.
        seed = derive("tpe", self._seed, trials_so_far) % 2**32
        return optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=RESULTS_BEFORE_LEARNING, constant_liar=True
            ),
        )

    def _drop_results(self, trials_so_far: int) -> None:
        """Optuna cannot remove a trial, so those that stay are copied to a new study."""
        results = self._study.get_trials(deepcopy=False, states=(TrialState.COMPLETE, TrialState.PRUNED))
        ranked = sorted(results, key=_rank, reverse=True)
        kept = {trial.number for trial in ranked[:_BEST_KEPT] + results[-_LATEST_KEPT:]}
        others = [trial.number for trial in results if trial.number not in kept]
        self._results = _BEST_KEPT + _LATEST_KEPT + _OTHERS_KEPT
        rng = random.Random(derive("tpe results", self._seed, trials_so_far))
        kept.update(rng.sample(others, self._results - len(kept)))
        self._study = self._new_study(trials_so_far)
        self._study.add_trials(trial for trial in results if trial.number in kept)
        self._open = {n: self._ask_for(trial.params, trial.distributions) for n, trial in self._open.items()}

    def _add_trial(self, point: Point) -> optuna.Trial:
        return self._ask_for(
            {repr(names): self._scales[names].to_search(value) for names, value in point.items()},
            {repr(names): self._scales[names].distribution for names in point},
        )

    def _ask_for(self, params: dict[str, Any], distributions: dict[str, BaseDistribution]) -> optuna.Trial:
        self._study.enqueue_trial(params)
        return self._study.ask(distributions)

    def _point_of(self, trial: optuna.Trial) -> Point:
        def choose(leaf: Leaf) -> Any:
            scale, name = self._scales[leaf.names], repr(leaf.names)
            if isinstance(scale.distribution, CategoricalDistribution):
                return scale.to_value(trial.suggest_categorical(name, scale.distribution.choices))
            return scale.to_value(trial.suggest_float(name, 0, 1))

        return self._space.build(choose)

    def _tell(self, trial: optuna.Trial, seen: Observation) -> None:
        score = None if seen.score is None else max(-_LARGEST, min(seen.score, _LARGEST))
        if seen.state is State.CANCELLED:
            self._study.tell(trial, state=TrialState.FAIL)
            return
        self._results += 1
        if seen.state is State.COMPLETED and score is not None:
            self._study.tell(trial, score)
            return
        # TPE ranks pruned trials by how far they got, and last those with no value. It would ignore a
        # failed one, and go on sampling where trials crash or diverge.
        if seen.state is State.PRUNED and score is not None:
            trial.report(score, seen.reports)
        self._study.tell(trial, state=TrialState.PRUNED)


def _rank(trial: FrozenTrial) -> tuple[float, float]:
    """TPE's order, in which higher is better: completed trials, then pruned ones by how far they got."""
    if trial.state is TrialState.COMPLETE:
        return math.inf, trial.values[0]
    return max(trial.intermediate_values.items(), default=(-math.inf, 0.0))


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
