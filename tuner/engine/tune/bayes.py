"""`method: bayes`: keeps a sweep's results, and asks a model of them for each new trial's parameters.

A suggestion follows from the seed, the trial's number and the results, also after a restart.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from tuner.engine.messages import Observation
from tuner.engine.tune.evidence import Evidence, Outcome
from tuner.engine.tune.first_suggestions import RESULTS_BEFORE_LEARNING
from tuner.engine.tune.gaussian_process import GaussianProcess
from tuner.engine.tune.tpe import Tpe
from tuner.spec.sampling import Sampler, derive
from tuner.spec.space import Point
from tuner.spec.sweep import SweepSpec
from tuner.states import State

_FEWEST_WARM_RESULTS = 3  # with so many from `warm_start`, no random trials come first


def _models_for(spec: SweepSpec) -> list[Tpe | GaussianProcess]:
    """They take turns. Promotion makes a poor trial cheap, so it pays to explore more than TPE does."""
    is_conditional = any(leaf.conditions for leaf in spec.space.leaves)
    if spec.promotes and len(spec.objectives) == 1 and not (spec.constraints or is_conditional):
        return [GaussianProcess(spec.space), Tpe(spec)]
    return [Tpe(spec)]


class Bayes:
    def __init__(self, spec: SweepSpec, sampler: Sampler, warm_results: Sequence[Observation] = ()) -> None:
        self._spec, self._space, self._sampler = spec, spec.space, sampler
        self._models, self._evidence = _models_for(spec), Evidence(spec)
        self._warm = [outcome for outcome in map(self._evidence.as_it_is, warm_results) if outcome]
        self._trials: dict[int, Observation] = {}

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
        model = self._models[number // self._spec.repeats % len(self._models)]
        points = model.propose(outcomes, derive("tpe", self._spec.seed, number) % 2**32)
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
