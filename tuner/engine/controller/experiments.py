"""Keeps a Tune experiment running for each sweep that has work, and replaces one that fails or hangs.

An experiment holds no state that SQL lacks, and no trial's process depends on it. While it is away, only
resizes, PBT's generations and the suggestions of a model wait.
"""

import asyncio
import itertools
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

from ray.exceptions import RayError, RayTaskError

from tuner.engine.controller import loading
from tuner.engine.controller.persistence import Persistence
from tuner.engine.controller.sweep_state import SweepState
from tuner.engine.messages import History, Suggestion
from tuner.engine.search.branches import Branches
from tuner.engine.search.suggestions import Suggestions
from tuner.engine.tune.drivers import Drivers
from tuner.engine.workers.pool import Spawn
from tuner.runtime.protocol import Ended, Outcome

log = logging.getLogger(__name__)

_MAX_FAILURES = 10
_LONGEST_PAUSE_SECONDS = 30
_HUNG_SECONDS = 120


@dataclass
class _Experiment:
    answered_at: float
    number: int | None = None  # None between a failure and the next attempt
    failures: int = 0  # since its last answer
    run: "asyncio.Task[None] | None" = None


class Experiments:
    def __init__(
        self, drivers: Drivers, persistence: Persistence, spawn: Spawn, clock: Callable[[], float]
    ) -> None:
        self._drivers, self._persistence = drivers, persistence
        self._spawn, self._clock = spawn, clock
        self._by_sweep: dict[str, _Experiment] = {}
        self._numbers = itertools.count(1)
        self._suggestions: WeakKeyDictionary[SweepState, Suggestions] = WeakKeyDictionary()
        self._branches: WeakKeyDictionary[SweepState, Branches] = WeakKeyDictionary()

    def __contains__(self, sweep_id: str) -> bool:
        return sweep_id in self._by_sweep

    def is_current(self, sweep_id: str, number: int) -> bool:
        """False for a call that a failed experiment made before it died."""
        return sweep_id in self and self._by_sweep[sweep_id].number == number

    def note_answer(self, sweep: SweepState) -> None:
        if experiment := self._by_sweep.get(sweep.id):
            experiment.answered_at, experiment.failures, sweep.problem = self._clock(), 0, None

    def suggest(self, sweep: SweepState) -> None:
        """Give new trials the parameters that need no model. Tune's searcher sends the others."""
        for number in range(sweep.created + len(sweep.suggestions), sweep.suggest_below):
            if sweep.needs_models(number):
                return
            take = self._next_of(sweep, number)
            try:
                sweep.suggestions[number] = take()
            except Exception as error:  # it must not end the engine
                if not sweep.suggestions:
                    self._fail_if_idle(sweep, f"trial {number}'s parameters cannot be drawn: {error!r}")
                return

    def check(self, sweep: SweepState, workers_are_warm: bool) -> None:
        """Start the sweep's experiment if it needs one, and kill it if it has stopped answering.

        Tune's imports would slow the first workers' own, so they come first only if a trial waits for Tune.
        """
        is_awaited = sweep.awaiting_params or any(lease.question for lease in sweep.leases.values())
        if (experiment := self._by_sweep.get(sweep.id)) is None:
            if _needs_tune(sweep) and (workers_are_warm or is_awaited or sweep.generation):
                experiment = self._by_sweep[sweep.id] = _Experiment(self._clock())
                self._spawn(self._keep_running(sweep, experiment))
        elif not is_awaited:
            experiment.answered_at = self._clock()
        elif experiment.run and self._clock() > experiment.answered_at + _HUNG_SECONDS:
            experiment.run.cancel()

    async def _keep_running(self, sweep: SweepState, experiment: _Experiment) -> None:
        while _needs_tune(sweep):
            history = self._history(sweep)
            sweep.suggestions = {n: p for n, p in sweep.suggestions.items() if not sweep.needs_models(n)}
            experiment.number, experiment.answered_at = next(self._numbers), self._clock()
            run = experiment.run = asyncio.create_task(self._drivers.run(history, experiment.number))
            await asyncio.wait([run])
            experiment.number = None
            if error := RayError("it did not answer in time") if run.cancelled() else run.exception():
                log.error("A Tune experiment failed: %s", error, extra={"sweep": sweep.id})
                await self._after_failure(sweep, experiment, error)
        del self._by_sweep[sweep.id]
        sweep.problem = None

    async def _after_failure(self, sweep: SweepState, experiment: _Experiment, error: BaseException) -> None:
        experiment.failures += 1
        if experiment.failures == 1:
            return
        sweep.problem = f"its Tune experiment keeps failing: {str(error).strip().splitlines()[-1]}"
        # Only an exception that recurs while no trial runs fails the sweep. A kill or a full disk may pass.
        is_a_bug = isinstance(error, RayTaskError) and not isinstance(error, OSError)
        is_final = experiment.failures >= _MAX_FAILURES and is_a_bug
        if not (is_final and self._fail_if_idle(sweep, f"its Tune experiment keeps failing: {error}")):
            await asyncio.sleep(min(2 ** min(experiment.failures, 10) / 8, _LONGEST_PAUSE_SECONDS))

    def _fail_if_idle(self, sweep: SweepState, error: str) -> bool:
        if sweep.ended or any(lease.started for lease in sweep.leases.values()):
            return False
        sweep.ended = True
        for lease in sweep.all_leases:
            lease.end(Ended(Outcome.CANCELLED))
        self._persistence.fail(sweep.id, error)
        return True

    def _next_of(self, sweep: SweepState, number: int) -> Callable[[], Suggestion]:
        if not sweep.spec.grid_trials or number < sweep.spec.grid_trials:
            if sweep not in self._suggestions:
                self._suggestions[sweep] = Suggestions(self._history(sweep))
            return self._suggestions[sweep].take
        numbers = self._branches[sweep].awaited(sweep.created) if sweep in self._branches else None
        branches = self._branches.setdefault(sweep, Branches(sweep.spec.repeats))
        branches.observe(
            self._persistence.fence.read(partial(loading.observations, sweep=sweep, numbers=numbers))
        )
        return partial(branches.take, number)

    def _history(self, sweep: SweepState) -> History:
        return self._persistence.fence.read(partial(loading.history, sweep=sweep))


def _needs_tune(sweep: SweepState) -> bool:
    return any(not lease.ending for lease in sweep.leases.values()) or sweep.generation is not None
