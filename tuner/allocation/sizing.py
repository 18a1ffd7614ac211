"""Decides how many workers are worth giving to one trial."""

from functools import cache

from tuner.allocation.model import Demand, Running
from tuner.allocation.speed import Curve, Size

# The fraction of step time that extra workers must save to be added, and to be kept. The gap between the two
# prevents flapping.
GAIN_TO_ADD = 0.10
GAIN_TO_KEEP = 0.03
# Each time that a trial gives back workers that did not help, it needs GAIN_TO_ADD more, up to this.
_MAX_GAIN_TO_ADD = 0.30

# A trial with this much time left gives up a size only once several timings have shown that it does not help.
_CONFIRM_SECONDS_LEFT = 60.0

# Measuring an untried size (a probe) takes this many seconds or steps, whichever is longer. A trial is probed
# only if its remaining time is several times that.
_PROBE_SECONDS = 0.5
_PROBE_STEPS = 6
_MIN_PROBE_TIMES_LEFT = 4

# A leading trial takes slots from new trials only if its speed-up is at least this part of its growth.
_LEADING_EFFICIENCY = 0.6

_MIN_SAVING_IN_STALLS = 4
_RESTART_SECONDS = 1.0  # the cost of a restart, in addition to the trial's own set-up time

_SETTLING_SECONDS = 10.0
_SETTLING_SET_UPS = 10


class Sizing:
    def __init__(self, sweep: Demand, per_node: int) -> None:
        self._sweep = sweep
        self._per_node = per_node  # the most workers that any node has room for

    def size(self, trial: Running | None, workers: int) -> Size:
        """Return the Size that the trial would have with `workers` workers, on one node if possible."""
        is_spread = trial is not None and trial.nodes[:workers].count(trial.nodes[0]) < len(
            trial.nodes[:workers]
        )
        return Size(workers, is_spread or workers > self._per_node)

    def most_efficient_size(self, trial: Running | None) -> int:
        """Return the worker count with the lowest slot-seconds per step. `trial` is None for a new trial."""
        least, curve = self._sweep.min_workers, (trial and trial.curve) or self._sweep.typical
        if curve is None:
            return least
        best, cost = least, least * curve.seconds(Size(least))
        if curve.shards % least == 0 and min(curve.overheads.values(), default=0) >= 0:
            return least  # shards divide evenly and no size is superlinear, so more workers cost more
        for workers in _candidates(curve.shards, least, self._max_workers(trial)):
            spent = workers * curve.seconds(self.size(trial, workers))
            if spent < cost * (1 - _gain_needed(trial, workers)):
                best, cost = workers, spent
        return best

    def sizes_for_leading(self, trial: Running) -> list[int]:
        """Return the worker counts, in ascending order, that a leading trial gets before others start."""
        if not trial.leads or (curve := trial.curve) is None:
            return []
        least = self.size(trial, self._sweep.min_workers)
        most = min(self._max_workers(trial), self._per_node, max(2, self._per_node // 2))
        return [
            workers
            for workers in _candidates(curve.shards, least.workers, most)
            if helps(trial, curve, least, size := self.size(trial, workers))
            if curve.seconds(least) / curve.seconds(size) >= _LEADING_EFFICIENCY * workers / least.workers
        ]

    def next_useful_size(self, trial: Running, workers: int) -> int | None:
        """Return the smallest worker count above `workers` that speeds the trial up enough, or None."""
        if trial.curve is None:
            # There is no step time model yet. The trial keeps its workers until it has been timed at its
            # current size. Then it shrinks, so that it can be timed at the minimum size.
            return len(trial.nodes) if workers < len(trial.nodes) and not trial.timed else None
        before = self.size(trial, workers)
        for more in _candidates(trial.curve.shards, workers, self._max_workers(trial)):
            if helps(trial, trial.curve, before, self.size(trial, more)):
                return more
        if workers < len(trial.nodes) and trial.timed and not trial.confirmed:
            is_long = trial.steps_left * trial.curve.seconds(before) > _CONFIRM_SECONDS_LEFT
            return len(trial.nodes) if is_long else None
        return None

    def _max_workers(self, trial: Running | None) -> int:
        return min(self._sweep.max_workers, (trial and trial.max_workers) or self._sweep.max_workers)


def helps(trial: Running, curve: Curve, before: Size, after: Size) -> bool:
    """Return whether `after` is enough faster than `before`, counting the cost of any resize."""
    seconds = curve.seconds(before)
    gain = 1 - curve.seconds(after) / seconds
    if gain < _gain_needed(trial, after.workers):
        return False
    if after.workers <= len(trial.nodes):
        return True
    left = trial.steps_left * seconds - trial.set_up_seconds
    if after not in curve.overheads and left < _MIN_PROBE_TIMES_LEFT * max(
        _PROBE_SECONDS, _PROBE_STEPS * seconds
    ):
        return False
    return trial.timed and left * gain > _MIN_SAVING_IN_STALLS * trial.stall_seconds


def is_no_faster(curve: Curve, larger: Size, smaller: Size) -> bool:
    """Return whether the larger size saves too little time to be kept."""
    return 1 - curve.seconds(larger) / curve.seconds(smaller) < GAIN_TO_KEEP


def repays_a_restart(trial: Running, workers: int) -> bool:
    """Return whether restarting on one node with `workers` workers saves enough time.

    The speed-up must have been measured. A predicted one is not enough.
    """
    if trial.curve is None or Size(workers) not in trial.curve.overheads or not is_past_cooldown(trial):
        return False
    saved = trial.steps_left * (trial.curve.seconds(trial.size) - trial.curve.seconds(Size(workers)))
    return saved > _MIN_SAVING_IN_STALLS * (_RESTART_SECONDS + 2 * trial.set_up_seconds + trial.stall_seconds)


def is_past_cooldown(trial: Running) -> bool:
    """Return whether the trial has run long enough since it started or was last resized."""
    return trial.unchanged_seconds >= max(_SETTLING_SECONDS, _SETTLING_SET_UPS * trial.set_up_seconds)


def _gain_needed(trial: Running | None, workers: int) -> float:
    if trial is None:
        return GAIN_TO_ADD
    if workers <= len(trial.nodes):
        return GAIN_TO_KEEP
    return min(GAIN_TO_ADD * (1 + trial.rejections), _MAX_GAIN_TO_ADD)


@cache
def _candidates(shards: int, above: int, most: int) -> tuple[int, ...]:
    """Return the worker counts at which the busiest worker has fewer shards than with one worker less."""
    sizes = range(above + 1, min(most, shards) + 1)
    return tuple(workers for workers in sizes if -(-shards // workers) < -(-shards // (workers - 1)))
