"""Gathers the times that the allocator needs to time-slice a sweep's last trials."""

import math
from collections.abc import Sequence

from tuner.allocation.lengths import Length
from tuner.allocation.model import Tail, Waiting
from tuner.engine.controller.sweep_state import SweepState

# A repeated set-up counts towards `trial_timeout`, and must not be what fails a trial. So a trial is paused
# only if it should end within this part of the timeout.
_PART_OF_TIMEOUT = 0.5


def describe(sweep: SweepState, waiting: Sequence[Waiting], now: float) -> Tail | None:
    """Return None unless the sweep may be sliced, is down to its last trials, and knows their lengths."""
    leases, queued = sweep.leases.values(), len(waiting) + sweep.to_create
    if not sweep.may_be_sliced or not queued or (queued >= len(leases) and not sweep.has_swapped):
        return None
    if any(lease.in_loop and not lease.pace.last_step for lease in leases):
        return None
    lengths = {lease.trial_id: length for lease in leases if (length := sweep.length_of(lease))}
    if (typical := sweep.lengths.typical(lengths.values())) is None:
        return None
    # The first trials also import modules and load data for the rest, so the latest set-up may be shorter.
    latest = list(lengths.values())[-1].set_up if lengths else math.inf
    left, resumes, timeout = {}, {}, sweep.spec.trial_timeout or math.inf
    for trial in waiting:
        if suspended := sweep.suspended.get(trial.id):
            left[trial.id] = (sweep.length_of(suspended) or typical).left
            continue
        length = lengths.get(trial.id) or sweep.lengths.at_pause(trial.id) or typical
        left[trial.id] = min(length.set_up, latest) + length.left
    for lease in leases:
        if length := lengths.get(lease.trial_id):
            left[str(lease.number)] = length.left
            if not lease.is_restartable:  # it is suspended in place, if at all
                resumes[str(lease.number)] = 0.0
            elif lease.is_exact and lease.seconds + length.set_up + length.left < _PART_OF_TIMEOUT * timeout:
                resumes[str(lease.number)] = min(length.set_up, latest)
        else:
            length = sweep.lengths.at_pause(lease.trial_id or "") or typical
            set_up_left = min(length.set_up, latest) - (now - lease.pace.started_at)
            left[str(lease.number)] = length.left + max(0, set_up_left)
    return Tail(
        left,
        resumes,
        sweep.lengths.pause_seconds,
        new_seconds=min(typical.set_up, latest) + typical.left,
        new_of_unknown_length=_unknown(sweep, list(lengths.values())) if len(lengths) == len(leases) else 0,
        has_swapped=sweep.has_swapped,
    )


def _unknown(sweep: SweepState, running: list[Length]) -> int:
    """New trials start in order, so this counts them up to the last whose length cannot be predicted."""
    last_first = sorted(sweep.suggestions.items(), reverse=True)
    unknown = (number for number, (params, _) in last_first if not sweep.lengths.is_typical(params, running))
    return max(0, min(sweep.to_create, next(unknown, -1) + 1 - sweep.created))
