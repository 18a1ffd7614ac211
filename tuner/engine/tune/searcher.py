"""Gives Tune a trial for each lease that needs one, and the coordinator the suggestions of a model."""

from typing import Any

import ray
from ray.tune.search import Searcher

from tuner.engine.messages import COORDINATOR, History, Observation, Suggestion, Work
from tuner.engine.search.suggestions import Suggestions
from tuner.engine.tune import pbt

# While no Trainable has a result, `suggest` waits for the coordinator, which costs less than Tune's
# loop does. It returns after this long, so that Tune notices a Trainable that has died.
_REST_SECONDS = 1.0


class SweepSearcher(Searcher):
    """A Tune trial's config names only its lease, so Tune cannot reshape the parameters."""

    def __init__(self, history: History, experiment: int) -> None:
        super().__init__()
        self._coordinator = ray.get_actor(COORDINATOR)
        self._sweep_id, self._spec, self._experiment = history.sweep_id, history.spec, experiment
        self._suggestions = Suggestions(history)
        if history.spec.method == "bayes":
            self._suggestions.model()  # it loads while the first trials run
        self._leases: dict[str, int] = {}  # by Tune's id, of the trials that it has not completed
        self._running: set[str] = set()  # those of them that have an actor
        self._completed: int | None = None  # the lease of the last trial that Tune completed
        self._work: Work | None = Work((), (), 0, None)
        self._next_work: Any = None

    def suggest(self, trial_id: str) -> Any:
        leases = set(self._leases.values())
        if work := self._work:
            is_quiet = not work.asking and self._running == self._leases.keys() and set(work.leases) == leases
            self._receive(_REST_SECONDS if is_quiet else 0)
        # If Tune has no live trial, it would sleep after getting None. And after a trial's end, wait for
        # the next lease, so that it gets that trial's actor.
        while self._work and (self._completed in self._work.leases or not (leases or self._work.leases)):
            self._receive(None)
        if self._work is None:
            return Searcher.FINISHED
        # Tune starts an actor for each live trial. So trials whose leases have ended must end first.
        if len(leases) >= len(self._work.leases):
            return None
        self._leases[trial_id] = min(set(self._work.leases) - leases)
        return {"sweep": self._sweep_id, "lease": self._leases[trial_id]}

    def on_trial_start(self, trial_id: str) -> None:
        self._running.add(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """After an error the lease gets a new Tune trial. Scores are read from SQL, and not from here."""
        self._running.discard(trial_id)
        lease = self._leases.pop(trial_id, None)
        self._completed = None if error else lease

    def _receive(self, timeout: float | None) -> None:
        """Wait for the work to change, and do the part of it that needs no Tune trial."""
        self._next_work = self._next_work or self._exchange({}, None)
        if not ray.wait([self._next_work], timeout=timeout)[0]:
            return
        work = self._work = ray.get(self._next_work)
        if work and (generation := work.generation):
            chosen = pbt.select(self._spec, generation.reports, self._observations(generation.trials))
            ray.get(self._coordinator.end_generation.remote(self._sweep_id, generation, chosen))
        if work:
            numbers = range(self._suggestions.next_number, work.suggest_below)
            self._next_work = self._exchange({number: self._suggestion(work) for number in numbers}, work)

    def _exchange(self, suggestions: dict[int, Suggestion], known: Work | None) -> Any:
        return self._coordinator.exchange.remote(self._sweep_id, self._experiment, suggestions, known)

    def _suggestion(self, work: Work) -> Suggestion:
        self._suggestions.observe(self._observations(self._suggestions.awaited))
        return self._suggestions.take(work.first_rung)

    def _observations(self, numbers: Any) -> list[Observation]:
        found: list[Observation] = ray.get(self._coordinator.observations.remote(self._sweep_id, numbers))
        return found
