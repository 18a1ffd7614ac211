"""Time-slices the cluster between sweeps whose fair shares cannot all be met at once.

For example, three sweeps on two slots take turns. So do a sweep whose trial needs all the slots and a sweep
whose trials need one each. This module tracks each sweep's past usage, and the allocator favours the sweeps
that have used less.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tuner.allocation.allocator import worker_share
from tuner.allocation.model import Demand
from tuner.resources import Resources

# The approximate length of a time slice. A resumed trial repeats its set-up, so a slice grows to keep set-up
# a small part of it.
_TIME_SLICE_SECONDS = 60.0
_MIN_SET_UPS_PER_SLICE = 20


@dataclass
class TimeSlicer:
    """Tracks each sweep's lead: its weighted usage beyond that of the least served sweep that wants more.

    Holding one extra worker for one time slice adds that worker's share of the cluster, divided by the
    sweep's weight.
    """

    _leads: dict[str, float] = field(default_factory=dict)

    def advance(
        self, seconds: float, total: Resources, sweeps: Sequence[Demand], wanting: frozenset[str]
    ) -> list[Demand]:
        """Add the usage of the last `seconds`, and return the sweeps with their `lead` set.

        `wanting` holds the ids of the sweeps that got less than they could use in the last allocation.
        """
        set_up = max((trial.set_up_seconds for sweep in sweeps for trial in sweep.running), default=0.0)
        slices = seconds / max(_TIME_SLICE_SECONDS, _MIN_SET_UPS_PER_SLICE * set_up)
        active = [sweep for sweep in sweeps if sweep.running or sweep.waiting or sweep.new]
        leads = {
            s.id: self._leads[s.id] + slices * _share_held(s, total) for s in active if s.id in self._leads
        }
        floor = min((lead for sweep, lead in leads.items() if sweep in wanting), default=None)
        # A sweep earns at most one trial's worth of credit for slots that it did not want.
        self._leads = {
            sweep.id: 0.0
            if floor is None
            else max(leads[sweep.id] - floor, -_share_of_one_trial(sweep, total))
            for sweep in active
            if sweep.id in leads
        }
        for sweep in active:
            if sweep.id not in self._leads:
                self._leads[sweep.id] = self._initial_lead(sweep, active, total, wanting)
        return [replace(sweep, lead=self._leads.get(sweep.id, 0.0)) for sweep in sweeps]

    def _initial_lead(
        self, new: Demand, sweeps: list[Demand], total: Resources, wanting: frozenset[str]
    ) -> float:
        """Return the lead of a new sweep, which normally lets it start at once.

        The new sweep queues behind sweeps that are already waiting with no running trial. It gets no head
        start if every running sweep has a higher weight.
        """
        known = [sweep for sweep in sweeps if sweep.id in self._leads]
        if starved := [self._leads[sweep.id] for sweep in known if sweep.id in wanting and not sweep.running]:
            return max(starved)
        if not any(sweep.running and sweep.weight <= new.weight for sweep in known):
            return 0.0
        return -0.501 * _share_of_one_trial(new, total)


def _share_of_one_trial(sweep: Demand, total: Resources) -> float:
    return sweep.min_workers * worker_share(sweep.each, total) / sweep.weight


def _share_held(sweep: Demand, total: Resources) -> float:
    workers = sum(len(trial.nodes) for trial in sweep.running)
    return workers * worker_share(sweep.each, total) / sweep.weight
