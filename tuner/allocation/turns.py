"""What sweeps have had while others wanted it, so that shares which no moment can give come true in time.

Three sweeps on two slots take turns, and so do a trial that needs all the slots and many that need one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tuner.allocation.allocator import worker_share
from tuner.allocation.model import Demand
from tuner.resources import Resources

# A turn lasts about this long. Resuming runs set-up again, which must stay a small part of it.
_TURN_SECONDS = 60.0
_SET_UPS_IN_A_TURN = 20


@dataclass
class Turns:
    """A sweep's lead is in the units of its share: holding one more slot for a turn adds 1 / weight."""

    _leads: dict[str, float] = field(default_factory=dict)

    def advance(
        self, seconds: float, total: Resources, sweeps: Sequence[Demand], wanting: frozenset[str]
    ) -> list[Demand]:
        """Count the time since the last allocation, which gave `wanting`. Returns the sweeps with leads."""
        set_up = max((trial.set_up_seconds for sweep in sweeps for trial in sweep.running), default=0.0)
        turns = seconds / max(_TURN_SECONDS, _SET_UPS_IN_A_TURN * set_up)
        present = [sweep for sweep in sweeps if sweep.running or sweep.waiting or sweep.new]
        leads = {s.id: self._leads[s.id] + turns * _held(s, total) for s in present if s.id in self._leads}
        floor = min((lead for sweep, lead in leads.items() if sweep in wanting), default=None)
        # Slots that a sweep did not want earn it next to nothing.
        self._leads = {
            sweep.id: 0.0 if floor is None else max(leads[sweep.id] - floor, -_one_trial(sweep, total))
            for sweep in present
            if sweep.id in leads
        }
        for sweep in present:
            if sweep.id not in self._leads:
                self._leads[sweep.id] = self._first_lead(sweep, present, total, wanting)
        return [replace(sweep, lead=self._leads.get(sweep.id, 0.0)) for sweep in sweeps]

    def _first_lead(
        self, new: Demand, sweeps: list[Demand], total: Resources, wanting: frozenset[str]
    ) -> float:
        """A newcomer's turn is now, unless others are waiting for theirs, or all that run outrank it."""
        known = [sweep for sweep in sweeps if sweep.id in self._leads]
        if shut_out := [
            self._leads[sweep.id] for sweep in known if sweep.id in wanting and not sweep.running
        ]:
            return max(shut_out)
        if not any(sweep.running and sweep.weight <= new.weight for sweep in known):
            return 0.0
        return -0.501 * _one_trial(new, total)


def _one_trial(sweep: Demand, total: Resources) -> float:
    return sweep.least * worker_share(sweep.each, total) / sweep.weight


def _held(sweep: Demand, total: Resources) -> float:
    workers = sum(len(trial.nodes) for trial in sweep.running)
    return workers * worker_share(sweep.each, total) / sweep.weight
