"""Chooses each new trial's parameters, under every method.

A suggestion follows from the seed, the trial's number and the results, whichever process asks for it.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tuner.engine.messages import History, Observation, Suggestion
from tuner.engine.search.asked_space import AskedSpace
from tuner.engine.search.evidence import Evidence, Outcome
from tuner.spec.sampling import Sampler, derive, first_proposal
from tuner.spec.space import identity
from tuner.spec.sweep import SweepSpec
from tuner.states import State
from tuner.suggesting.initial_design import HYPERCUBE_POINTS

if TYPE_CHECKING:
    from tuner.engine.search.gaussian_process import GaussianProcess
    from tuner.engine.search.tpe import Tpe

# Until this many results are in, `bayes` follows its initial design.
_RESULTS_BEFORE_LEARNING, _RESULTS_BEFORE_TPE = 1 + HYPERCUBE_POINTS, 1 + 2 * HYPERCUBE_POINTS
_FEWEST_WARM_RESULTS = 3  # with so many from `warm_start`, it needs no more
_MOST_PARAMETERS = 100  # for a Gaussian process, which would take seconds to fit with more


def needs_models(spec: SweepSpec, number: int, is_warm: bool) -> bool:
    """Whether this trial's parameters may depend on results. A warm sweep has some from before it began."""
    is_late = number >= _RESULTS_BEFORE_LEARNING * spec.repeats
    return spec.method == "bayes" and (is_late or is_warm)


class Suggestions:
    """Goes on from a sweep's history, one trial after another."""

    def __init__(self, history: History) -> None:
        self.next_number = history.created
        self._spec, self._sampler, self._evidence = (
            history.spec,
            Sampler(history.spec),
            Evidence(history.spec),
        )
        self._warm = self._evidence.before_sweep(history.warm_results)
        self._trials: dict[int, Observation] = {}
        self._latest = Suggestion({})
        self._model: GaussianProcess | Tpe | None = None
        self._space, self._asked = history.spec.space, dict[str, Any]()  # that the model is for
        for trial in history.trials:
            self._sampler.mark_tried(trial.params)
            self._latest = Suggestion(trial.params, trial.proposal)
        self.observe(history.trials)

    def model(self, objectives: int = 1) -> "GaussianProcess | Tpe":
        """It is loaded at first use, since scikit-learn and Optuna are slow to import."""
        if self._needs_tpe(objectives):
            from tuner.engine.search.tpe import Tpe

            self._model = self._model if isinstance(self._model, Tpe) else Tpe(self._space)
        elif not self._model:
            from tuner.engine.search.gaussian_process import GaussianProcess

            self._model = GaussianProcess(self._space, always_fits=self._spec.repeatable)
        return self._model

    def _needs_tpe(self, objectives: int) -> bool:
        """TPE finds better results where parameters are conditional, and for several objectives."""
        is_conditional = any(leaf.conditions for leaf in self._space.leaves)
        varying = sum(leaf.parameter.distribution != "constant" for leaf in self._space.leaves)
        return is_conditional or varying > _MOST_PARAMETERS or max(objectives, len(self._spec.objectives)) > 1

    @property
    def awaited(self) -> list[int]:
        """The numbers of the trials whose results may change. A failed one may be retried."""
        return [n for n, seen in self._trials.items() if not seen.state.ended or seen.state is State.FAILED]

    def observe(self, observations: Iterable[Observation]) -> None:
        """Take these trials' results as they are now."""
        if self._spec.method == "bayes":
            self._trials |= {seen.number: seen for seen in observations}

    def take(self, first_rung: int = 1) -> Suggestion:
        """Return the suggestion for the trial numbered `next_number`, and go on to the next.

        It is not based on results from before the report `first_rung`.
        """
        number = self.next_number
        if number % self._spec.repeats and not self._spec.grid:
            chosen = Suggestion(self._sampler.suggest(number), self._latest.proposal)
        else:
            chosen = self._learnt(number, first_rung) or Suggestion(
                self._sampler.suggest(number), first_proposal(self._spec, number)
            )
        self._sampler.mark_tried(chosen.params)
        self.observe([Observation(number, chosen.params, State.QUEUED, None, 0, proposal=chosen.proposal)])
        self.next_number, self._latest = number + 1, chosen
        return chosen

    def _learnt(self, number: int, first_rung: int) -> Suggestion | None:
        configuration = number // self._spec.repeats
        if configuration < len(self._spec.first_points) or not needs_models(
            self._spec, number, bool(self._warm)
        ):
            return None
        outcomes = self._outcomes(number, first_rung)
        results = sum(outcome.progress is not None for outcome in outcomes)
        is_warm = len(self._warm) >= _FEWEST_WARM_RESULTS
        if results < (_FEWEST_WARM_RESULTS if is_warm else _RESULTS_BEFORE_LEARNING):
            return None
        asked = AskedSpace(self._spec, outcomes) if any(each.asked for each in outcomes) else None
        if (keys := asked.keys if asked else {}) != self._asked:
            self._space, self._asked, self._model = asked.space() if asked else self._spec.space, keys, None
        if not (space := self._space).leaves:
            return None
        objectives = max(len(each.scores) for each in outcomes)  # an objective's results show how many
        if results < _RESULTS_BEFORE_TPE and not is_warm and self._needs_tpe(objectives):
            return None
        points = self.model(objectives).propose(
            asked.outcomes if asked else outcomes, derive("bayes", self._spec.seed, number) % 2**32
        )
        if not asked:
            return next(
                (Suggestion(space.params(p)) for p in points if not self._sampler.would_repeat(p)), None
            )
        tried = {identity(space.point(each.params)) for each in asked.outcomes}
        return next((asked.suggestion(space.params(p)) for p in points if identity(p) not in tried), None)

    def _outcomes(self, number: int, first_rung: int) -> list[Outcome]:
        own = self._evidence.for_trial(number, self._trials.values(), first_rung)
        outcomes = self._evidence.thinned([*self._warm, *own])
        if len(outcomes) < len(self._warm) + len(own) and not self._spec.repeatable:  # so this stays cheap
            repeats = self._spec.repeats
            kept = {outcome.number // repeats for outcome in outcomes}
            kept |= {n // repeats for n, seen in self._trials.items() if not seen.state.ended}
            self._trials = {n: seen for n, seen in self._trials.items() if n // repeats in kept}
        return outcomes
