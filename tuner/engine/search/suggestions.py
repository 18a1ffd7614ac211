"""Chooses each new trial's parameters, under every method.

A suggestion follows from the seed, the trial's number and the results, whichever process asks for it.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tuner.engine.messages import History, Observation
from tuner.engine.search.evidence import Evidence, Outcome
from tuner.spec.sampling import Sampler, derive
from tuner.spec.space import Point
from tuner.spec.sweep import SweepSpec
from tuner.states import State

if TYPE_CHECKING:
    from tuner.engine.search.gaussian_process import GaussianProcess
    from tuner.engine.search.tpe import Tpe

# Until this many results are in, `bayes` gives trials what a random search would give them.
_RESULTS_BEFORE_LEARNING = 10
_FEWEST_WARM_RESULTS = 3  # with so many from `warm_start`, no random trials come first


def needs_models(spec: SweepSpec, number: int) -> bool:
    """Whether this trial's parameters may depend on results."""
    is_late = number >= _RESULTS_BEFORE_LEARNING * spec.repeats
    return spec.method == "bayes" and (is_late or bool(spec.warm_start))


class Suggestions:
    """Goes on from a sweep's history, one trial after another."""

    def __init__(self, history: History) -> None:
        self.next_number = history.created
        self._spec, self._sampler, self._evidence = (
            history.spec,
            Sampler(history.spec),
            Evidence(history.spec),
        )
        self._warm = [outcome for outcome in map(self._evidence.as_it_is, history.warm_results) if outcome]
        self._trials: dict[int, Observation] = {}
        for trial in history.trials:
            self._sampler.mark_tried(trial.params)
        self.observe(history.trials)

    @cached_property
    def models(self) -> "tuple[GaussianProcess, Tpe]":
        """They take turns. They are loaded at first use, since NumPy and Optuna are slow to import."""
        from tuner.engine.search.gaussian_process import GaussianProcess
        from tuner.engine.search.tpe import Tpe

        return GaussianProcess(self._spec.space), Tpe(self._spec)

    @property
    def awaited(self) -> list[int]:
        """The numbers of the trials whose results may change. A failed one may be retried."""
        return [n for n, seen in self._trials.items() if not seen.state.ended or seen.state is State.FAILED]

    def observe(self, observations: Iterable[Observation]) -> None:
        """Take these trials' results as they are now."""
        if self._spec.method == "bayes":
            self._trials |= {seen.number: seen for seen in observations}

    def take(self) -> dict[str, Any]:
        """Return the parameters of the trial numbered `next_number`, and go on to the next."""
        point = self._learnt(number := self.next_number)
        params = self._sampler.suggest(number) if point is None else self._spec.space.params(point)
        self._sampler.mark_tried(params)
        self.observe([Observation(number, params, State.QUEUED, None, 0)])
        self.next_number += 1
        return params

    def _learnt(self, number: int) -> Point | None:
        configuration, repeat = divmod(number, self._spec.repeats)
        if repeat or configuration < len(self._spec.first_points) or not needs_models(self._spec, number):
            return None
        outcomes = self._outcomes(number)
        needed = _FEWEST_WARM_RESULTS if len(self._warm) >= _FEWEST_WARM_RESULTS else _RESULTS_BEFORE_LEARNING
        if sum(outcome.progress is not None for outcome in outcomes) < needed:
            return None
        model = self.models[configuration % len(self.models)]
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
