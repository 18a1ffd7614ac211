"""Reconstructs from the events which trial used which slots, and when.

Slots are interchangeable, so the engine does not number them. Here each trial takes the lowest free
numbers.
"""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby, pairwise

from tuner.db.reading.overview import Move

_SIZE_EVENTS = ("started", "resumed", "restarted", "resized")


@dataclass(slots=True)
class Interval:
    """A period in which one trial used one contiguous range of slots."""

    began: Move
    slots: range
    start: datetime
    end: datetime
    ended: Move | None = None


@dataclass(frozen=True)
class Occupancy:
    start: datetime
    end: datetime
    intervals: list[Interval]
    slots: int  # the largest number of slots during the period
    slot_seconds: float  # the total capacity during the period

    def share(self, sweep_id: str | None = None) -> float:
        """Return the fraction of the capacity that one sweep used, or by default that all sweeps used."""
        held = [h for h in self.intervals if sweep_id in (None, h.began.sweep_id)]
        used = sum(len(h.slots) * (h.end - h.start).total_seconds() for h in held)
        return min(1.0, used / self.slot_seconds) if self.slot_seconds else 0.0


def occupancy(
    moves: Sequence[Move], cpus: Mapping[str, int], start: datetime, end: datetime, slots_now: int
) -> Occupancy:
    """Compute slot usage from `start` to `end`. `cpus` maps each sweep's id to its slots per worker."""
    free: list[int] = []
    lanes = 0
    held: dict[str, list[int]] = {}
    current: dict[str, list[Interval]] = {}
    intervals: list[Interval] = []
    for move in _as_slots_allow(_changes(moves, end), cpus):
        for interval in current.pop(move.trial_id, ()):
            interval.end, interval.ended = move.time, move
        own, wanted = held.setdefault(move.trial_id, []), move.workers * cpus[move.sweep_id]
        while len(own) > wanted:
            heapq.heappush(free, own.pop())
        while len(own) < wanted:
            own.append(heapq.heappop(free) if free else lanes)
            lanes = max(lanes, own[-1] + 1)
        current[move.trial_id] = [
            Interval(move, run, max(move.time, start), end) for run in _contiguous_ranges(own)
        ]
        intervals += current[move.trial_id]
    intervals = [interval for interval in intervals if interval.end > interval.start]
    # Each start event records the cluster's size. The size is assumed constant until the next such event.
    sizes = [(m.time, size) for m in moves if m.time <= end and (size := m.details.get("cluster_slots"))]
    earlier = [size for time, size in sizes if time <= start][-1:] or [size for _, size in sizes[:1]]
    busiest = max((interval.slots.stop for interval in intervals), default=0)
    steps = [(start, earlier[0] if earlier else max(slots_now, busiest))]
    steps += [(time, size) for time, size in sizes if time > start]
    total = sum(size * (b - a).total_seconds() for (a, size), (b, _) in pairwise([*steps, (end, 0)]))
    return Occupancy(start, end, intervals, max(busiest, *(size for _, size in steps)), total)


def _changes(moves: Sequence[Move], end: datetime) -> list[Move]:
    changes = [move for move in moves if move.type in _SIZE_EVENTS or not move.workers]
    alone = {
        move.trial_id: replace(
            move, type="alone", time=move.alone_since, workers=1, reason="its training loop ended", details={}
        )
        for move in changes
        if move.alone_since and move.workers and move.time < move.alone_since
    }
    return sorted((m for m in [*changes, *alone.values()] if m.time <= end), key=lambda move: move.time)


def _as_slots_allow(changes: Sequence[Move], cpus: Mapping[str, int]) -> Iterator[Move]:
    """Delay a start until the event that frees its slots.

    The engine gives away a slot as soon as its process has gone, so that event may be recorded second.
    """
    held: dict[str, int] = {}
    waiting: dict[str, Move] = {}
    for latest in changes:
        waiting[latest.trial_id] = latest
        for move in sorted(waiting.values(), key=lambda move: "cluster_slots" in move.details):
            held.pop(move.trial_id, None)
            wanted = move.workers * cpus[move.sweep_id]
            if sum(held.values()) + wanted <= (move.details.get("cluster_slots") or math.inf):
                held |= {move.trial_id: wanted} if wanted else {}
                del waiting[move.trial_id]
                yield move if move is latest else replace(move, time=latest.time)


def _contiguous_ranges(slots: list[int]) -> Iterator[range]:
    for _, pairs in groupby(enumerate(sorted(slots)), key=lambda pair: pair[1] - pair[0]):
        run = [slot for _, slot in pairs]
        yield range(run[0], run[-1] + 1)
