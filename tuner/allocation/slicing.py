"""Time-slices a sweep's last trials, so that they end together and leave no slot idle.

Three equal trials on two slots take two lengths if each runs to its end, and one and a half if one of them
pauses half way. The earliest end is the work that is left divided by the places, or the longest trial if that
is later. A waiting trial is swapped in only when it must start at once to end by then. So equal trials on N
places need at most N - 1 swaps.
"""

import heapq
from collections.abc import Iterator, Sequence
from statistics import fmean

from tuner.allocation.model import Allocation, Change, Demand, Running, Tail
from tuner.allocation.speed import Size

REASON = "it takes turns with a trial that has more time left, so that the sweep ends sooner"
REASON_TO_LEARN = "it takes turns with a new trial that may be longer, so that the sweep ends sooner"

# After paying for the swaps, they must save this part of the sweep's time left, and this part of one swap.
_MIN_SAVING = 0.05
_MIN_SAVING_IN_SWAPS = 0.5
_MIN_SAVING_SECONDS = 0.3
_LOOK_AHEAD_SECONDS = 0.1  # half the time until the next allocation

# A trial of unknown length is swapped in only if it then starts this many swaps, and seconds, sooner.
_MIN_HEAD_START_IN_SWAPS = 4
_MIN_HEAD_START = 2.0


def swaps(sweeps: Sequence[Demand], allocation: Allocation) -> Iterator[Change]:
    """Yield the pauses to add to an allocation. The freed slots go to the trials with the most time left."""
    changing = {start.sweep for start in allocation.starts} | {each.sweep for each in allocation.changes}
    for sweep in sweeps:
        # If another sweep wants slots, none will be idle, so there is nothing to gain.
        if sweep.tail and sweep.id not in changing and allocation.wanting <= {sweep.id}:
            trials, reason = _to_pause(sweep, sweep.tail)
            yield from (Change(sweep.id, trial.id, (), reason, is_swap=True) for trial in trials)


def _to_pause(sweep: Demand, tail: Tail) -> tuple[list[Running], str]:
    pausable = [t for t in sweep.running if t.pausable and not t.pinned and t.id in tail.resume_seconds]
    if not pausable or not _can_slice(sweep):
        return [], ""
    pausable.sort(key=lambda trial: tail.seconds_left[trial.id])
    if trials := _to_learn_lengths(sweep, tail, pausable):
        return trials, REASON_TO_LEARN
    return _to_end_together(sweep, tail, pausable), REASON


def _to_learn_lengths(sweep: Demand, tail: Tail, pausable: list[Running]) -> list[Running]:
    """A new trial that may be far longer than the rest starts now, since only that shows its length."""
    trials, part = pausable[: tail.new_of_unknown_length], _part_that_growth_leaves(sweep)

    def is_worth_a_swap(trial: Running) -> bool:
        swap = tail.pause_seconds + tail.resume_seconds[trial.id]
        return tail.seconds_left[trial.id] * part >= max(_MIN_HEAD_START_IN_SWAPS * swap, _MIN_HEAD_START)

    # If one of them is about to end, a new trial is about to start without any swap.
    return trials if all(map(is_worth_a_swap, trials)) else []


def _to_end_together(sweep: Demand, tail: Tail, pausable: list[Running]) -> list[Running]:
    running = [tail.seconds_left[trial.id] for trial in sweep.running]
    queued = [(tail.seconds_left[t.id], t.node) for t in sweep.waiting] + [
        (tail.new_seconds, None)
    ] * sweep.new
    waiting = sorted((seconds for seconds, _ in queued), reverse=True)
    swap = tail.pause_seconds + fmean(tail.resume_seconds[trial.id] for trial in pausable)
    work = sum(running) + sum(waiting) + (len(running) - 1) * swap
    end = max(work / len(running), *running, waiting[0] + tail.pause_seconds)
    saving = (_end_without_swaps(running, waiting) - end) * _part_that_growth_leaves(sweep)
    if saving < max(_MIN_SAVING * end, _MIN_SAVING_IN_SWAPS * swap, _MIN_SAVING_SECONDS):
        return []
    chosen: list[Running] = []
    for seconds, node in sorted(queued, key=lambda each: -each[0]):
        # A trial that is suspended in place needs a slot on its own node.
        trial = next((t for t in pausable if t not in chosen and node in (None, t.nodes[0])), None)
        if (
            trial
            and seconds + tail.pause_seconds + _LOOK_AHEAD_SECONDS >= end
            and seconds > tail.seconds_left[trial.id] + tail.resume_seconds[trial.id] + tail.pause_seconds
        ):
            chosen.append(trial)
    return chosen


def _can_slice(sweep: Demand) -> bool:
    """True if under two waves remain, only slots are lacking, and any trial can take any other's place."""
    places, queued = len(sweep.running), len(sweep.waiting) + sweep.new
    return (
        0 < queued < places
        and (sweep.concurrency is None or sweep.concurrency >= places + queued)
        and all(len(trial.nodes) == sweep.min_workers for trial in sweep.running)
        and not any(trial.pinned or trial.gpu_model for trial in sweep.waiting)
    )


def _end_without_swaps(running: list[float], waiting: list[float]) -> float:
    ends = sorted(running)
    for seconds in waiting:
        heapq.heapreplace(ends, ends[0] + seconds)
    return max(ends)


def _part_that_growth_leaves(sweep: Demand) -> float:
    """Without swaps, the last trials would grow into the idle slots. Only a measured speed-up counts."""
    least, doubled, curve = Size(sweep.min_workers), Size(2 * sweep.min_workers), sweep.typical
    if curve is None or doubled not in curve.overheads or doubled.workers > sweep.max_workers:
        return 1.0
    return min(1.0, max(0.0, 2 * curve.seconds(doubled) / curve.seconds(least) - 1))
