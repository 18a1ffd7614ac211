"""Stands in for a sweep's searcher until its Tune experiment is up. This does not import Tune."""

import logging
from typing import Any

from tuner.engine.messages import History
from tuner.spec.sampling import Sampler
from tuner.spec.sweep import SweepSpec

log = logging.getLogger(__name__)

METHODS = ("grid", "random")  # whose parameters do not depend on results
# Until this many results are in, `bayes` gives trials what a random search would give them.
RESULTS_BEFORE_LEARNING = 10


def can_be_drawn(spec: SweepSpec, below: int) -> bool:
    """Whether the parameters of all trials below this number depend on no result."""
    is_early = (
        spec.method == "bayes" and not spec.warm_start and below <= RESULTS_BEFORE_LEARNING * spec.repeats
    )
    return is_early or spec.method in METHODS


class FirstSuggestions:
    def __init__(self, history: History) -> None:
        self.next_number = history.created
        self._history = history
        self._sampler: Sampler | None = None
        self._has_failed = False

    def take(self, count: int) -> dict[int, dict[str, Any]]:
        """The next trials' parameters, by number. After an error there are no more."""
        found: dict[int, dict[str, Any]] = {}
        try:
            while len(found) < count and not self._has_failed:
                self._sampler = self._sampler or sampler_after(self._history)
                self._sampler.mark_tried(params := self._sampler.suggest(self.next_number))
                found[self.next_number] = params
                self.next_number += 1
        except Exception as error:  # it must not end the engine. In the searcher, it fails only its sweep
            log.warning("Parameters could not be drawn: %r", error, extra={"sweep": self._history.sweep_id})
            self._has_failed = True
        return found


def sampler_after(history: History) -> Sampler:
    sampler = Sampler(history.spec)
    for trial in history.trials:
        sampler.mark_tried(trial.params)
    return sampler
