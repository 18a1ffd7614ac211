"""Keeps a Tune experiment running for each sweep that has work, and replaces one that fails or hangs.

An experiment holds no state that SQL lacks, and no trial's process depends on it. While it is away, only
new trials, verdicts at rungs and resizes wait.

An experiment costs more to start than a short trial does. So grid and random search begin without one, and
get it once a trial could be pruned, is to be resized, or turns out not to be short.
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
from tuner.engine.tune.drivers import Drivers
from tuner.engine.tune.first_suggestions import METHODS, FirstSuggestions, can_be_drawn
from tuner.engine.workers.pool import Spawn
from tuner.runtime.protocol import Ended, Outcome

log = logging.getLogger(__name__)

_MAX_FAILURES = 10
_LONGEST_PAUSE_SECONDS = 30
_HUNG_SECONDS = 120
_SHORT_TRIAL_SECONDS = 5.0


@dataclass
class _Experiment:
    answered_at: float
    number: int | None = None  # None between a failure and the next attempt
    failures: int = 0  # since its last answer
    has_answered: bool = False
    run: "asyncio.Task[None] | None" = None


class Experiments:
    def __init__(
        self, drivers: Drivers, persistence: Persistence, spawn: Spawn, clock: Callable[[], float]
    ) -> None:
        self._drivers, self._persistence = drivers, persistence
        self._spawn, self._clock = spawn, clock
        self._by_sweep: dict[str, _Experiment] = {}
        self._numbers = itertools.count(1)
        self._first: WeakKeyDictionary[SweepState, FirstSuggestions] = WeakKeyDictionary()

    def __contains__(self, sweep_id: str) -> bool:
        return sweep_id in self._by_sweep

    def is_current(self, sweep_id: str, number: int) -> bool:
        """False for a call that a failed experiment made before it died."""
        return sweep_id in self and self._by_sweep[sweep_id].number == number

    def note_answer(self, sweep: SweepState) -> None:
        if experiment := self._by_sweep.get(sweep.id):
            experiment.answered_at, experiment.failures, sweep.problem = self._clock(), 0, None
            experiment.has_answered = True

    def suggest(self, sweep: SweepState) -> None:
        """Until the sweep's searcher is up, give new trials the parameters that it would give them."""
        experiment = self._by_sweep.get(sweep.id)
        if experiment and experiment.has_answered:
            self._first.pop(sweep, None)
        elif (count := len(sweep.awaiting_params)) and can_be_drawn(sweep.spec, sweep.created + count):
            if (first := self._first.get(sweep)) is None or first.next_number != sweep.created:
                history = self._persistence.fence.read(partial(loading.history, sweep=sweep))
                first = self._first[sweep] = FirstSuggestions(history)
            sweep.suggestions |= first.take(count)

    def check(self, sweep: SweepState) -> None:
        """Start the sweep's experiment if it needs one, and kill it if it has stopped answering."""
        if (experiment := self._by_sweep.get(sweep.id)) is None:
            if _needs_tune(sweep) and not _can_wait(sweep):
                experiment = self._by_sweep[sweep.id] = _Experiment(self._clock())
                self._spawn(self._keep_running(sweep, experiment))
        elif not (sweep.awaiting_params or any(lease.question for lease in sweep.leases.values())):
            experiment.answered_at = self._clock()
        elif experiment.run and self._clock() > experiment.answered_at + _HUNG_SECONDS:
            experiment.run.cancel()

    async def _keep_running(self, sweep: SweepState, experiment: _Experiment) -> None:
        while _needs_tune(sweep):
            history = self._persistence.fence.read(partial(loading.history, sweep=sweep))
            sweep.suggestions.clear()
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
        is_idle = not any(lease.started for lease in sweep.leases.values())
        if experiment.failures >= _MAX_FAILURES and is_a_bug and is_idle and not sweep.ended:
            sweep.ended = True
            for lease in sweep.all_leases:
                lease.end(Ended(Outcome.CANCELLED))
            self._persistence.fail(sweep.id, f"its Tune experiment keeps failing: {error}")
        else:
            await asyncio.sleep(min(2 ** min(experiment.failures, 10) / 8, _LONGEST_PAUSE_SECONDS))


def _can_wait(sweep: SweepState) -> bool:
    """True if Tune would have nothing to decide. A lease that still lacks parameters needs its searcher."""
    if sweep.spec.method not in METHODS or sweep.spec.uses_tunes_pruner or sweep.awaiting_params:
        return False
    return not any(
        lease.question or lease.seconds + (lease.length.left if lease.length else 0) >= _SHORT_TRIAL_SECONDS
        for lease in sweep.leases.values()
    )


def _needs_tune(sweep: SweepState) -> bool:
    return any(not lease.ending for lease in sweep.leases.values()) or sweep.generation is not None
