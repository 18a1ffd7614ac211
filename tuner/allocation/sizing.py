"""Which sizes are worth having for one trial."""

from functools import cache

from tuner.allocation.model import Demand, Running
from tuner.allocation.speed import Curve, Size

# The part of a step's time that further workers must save. Between the two, a trial stays as it is.
GAIN_TO_ADD = 0.10
GAIN_TO_KEEP = 0.03

# Finding out that a size is slower takes this long, and should cost a small part of the trial.
_PROBE_SECONDS = 0.5
_PROBE_STEPS = 6
_PROBES_IN_A_TRIAL = 4

_STALLS_TO_REPAY = 4
_RESTART_SECONDS = 1.0  # beyond set-up

_SETTLING_SECONDS = 10.0
_SETTLING_SET_UPS = 10


class Sizing:
    def __init__(self, sweep: Demand, per_node: int) -> None:
        self._sweep = sweep
        self._per_node = per_node  # the most workers that any node has room for

    def size(self, trial: Running | None, workers: int) -> Size:
        """On one node, as far as that may be possible."""
        is_spread = trial is not None and trial.nodes[:workers].count(trial.nodes[0]) < len(
            trial.nodes[:workers]
        )
        return Size(workers, is_spread or workers > self._per_node)

    def efficient(self, trial: Running | None) -> int:
        """The size at which a step takes the least slot time. None stands for a trial yet to start."""
        least, curve = self._sweep.least, (trial and trial.curve) or self._sweep.typical
        if curve is None:
            return least
        best, cost = least, least * curve.seconds(Size(least))
        if curve.shards % least == 0 and min(curve.overheads.values(), default=0) >= 0:
            return least  # with no shard to spare and no gain from a cache, more workers cannot be cheaper
        for workers in _candidates(curve.shards, least, self._sweep.most):
            spent = workers * curve.seconds(self.size(trial, workers))
            if spent < cost * (1 - _gain_needed(trial, workers)):
                best, cost = workers, spent
        return best

    def step_up(self, trial: Running, workers: int) -> int | None:
        """The least size above this one that helps."""
        if trial.curve is None:
            # It keeps what it has until it is timed there, and then needs a timing at the least size.
            return len(trial.nodes) if workers < len(trial.nodes) and not trial.timed else None
        before = self.size(trial, workers)
        for more in _candidates(trial.curve.shards, workers, self._sweep.most):
            if helps(trial, trial.curve, before, self.size(trial, more)):
                return more
        return None


def helps(trial: Running, curve: Curve, before: Size, after: Size) -> bool:
    seconds = curve.seconds(before)
    gain = 1 - curve.seconds(after) / seconds
    if gain < _gain_needed(trial, after.workers):
        return False
    if after.workers <= len(trial.nodes):
        return True
    left = trial.steps_left * seconds - trial.set_up_seconds
    if after not in curve.overheads and left < _PROBES_IN_A_TRIAL * max(
        _PROBE_SECONDS, _PROBE_STEPS * seconds
    ):
        return False
    return trial.timed and left * gain > _STALLS_TO_REPAY * trial.stall_seconds


def repays_a_restart(trial: Running, workers: int) -> bool:
    """Whether this size on one node is worth a pause. The gain must have been measured."""
    if trial.curve is None or Size(workers) not in trial.curve.overheads or not is_settled(trial):
        return False
    saved = trial.steps_left * (trial.curve.seconds(trial.size) - trial.curve.seconds(Size(workers)))
    return saved > _STALLS_TO_REPAY * (_RESTART_SECONDS + 2 * trial.set_up_seconds + trial.stall_seconds)


def is_settled(trial: Running) -> bool:
    return trial.unchanged_seconds >= max(_SETTLING_SECONDS, _SETTLING_SET_UPS * trial.set_up_seconds)


def _gain_needed(trial: Running | None, workers: int) -> float:
    return GAIN_TO_KEEP if trial and workers <= len(trial.nodes) else GAIN_TO_ADD


@cache
def _candidates(shards: int, above: int, most: int) -> tuple[int, ...]:
    """The sizes at which the busiest worker has fewer shards than with one worker less."""
    sizes = range(above + 1, min(most, shards) + 1)
    return tuple(workers for workers in sizes if -(-shards // workers) < -(-shards // (workers - 1)))
