"""Which trial held which slots, and when, worked out from the events.

Slots are interchangeable, so they have no numbers of their own. Here a trial takes the lowest that are free.
"""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby, pairwise

from tuner.db.overview import Move

_SIZING = ("started", "resumed", "resized")


@dataclass(slots=True)
class Holding:
    """A trial at one size, on neighbouring slots."""

    began: Move
    slots: range
    start: datetime
    end: datetime
    ended: Move | None = None


@dataclass(frozen=True)
class Occupancy:
    start: datetime
    end: datetime
    holdings: list[Holding]
    slots: int  # the most that there were
    slot_seconds: float  # that there were in all

    def share(self, sweep_id: str | None = None) -> float:
        """Of the slot time, for one sweep or for all."""
        held = [h for h in self.holdings if sweep_id in (None, h.began.sweep_id)]
        used = sum(len(h.slots) * (h.end - h.start).total_seconds() for h in held)
        return min(1.0, used / self.slot_seconds) if self.slot_seconds else 0.0


def occupancy(
    moves: Sequence[Move], cpus: Mapping[str, int], start: datetime, end: datetime, slots_now: int
) -> Occupancy:
    """`cpus` has each sweep's slots for a worker."""
    free: list[int] = []
    lanes = 0
    held: dict[str, list[int]] = {}
    current: dict[str, list[Holding]] = {}
    holdings: list[Holding] = []
    for move in _changes(moves, end):
        for holding in current.pop(move.trial_id, ()):
            holding.end, holding.ended = move.time, move
        own, wanted = held.setdefault(move.trial_id, []), move.workers * cpus[move.sweep_id]
        while len(own) > wanted:
            heapq.heappush(free, own.pop())
        while len(own) < wanted:
            own.append(heapq.heappop(free) if free else lanes)
            lanes = max(lanes, own[-1] + 1)
        current[move.trial_id] = [Holding(move, run, max(move.time, start), end) for run in _runs(own)]
        holdings += current[move.trial_id]
    holdings = [holding for holding in holdings if holding.end > holding.start]
    # Every start notes the size of the cluster. It is taken to have stayed so until the next one.
    sizes = [(m.time, size) for m in moves if m.time <= end and (size := m.details.get("cluster_slots"))]
    earlier = [size for time, size in sizes if time <= start][-1:] or [size for _, size in sizes[:1]]
    busiest = max((holding.slots.stop for holding in holdings), default=0)
    steps = [(start, earlier[0] if earlier else max(slots_now, busiest))]
    steps += [(time, size) for time, size in sizes if time > start]
    total = sum(size * (b - a).total_seconds() for (a, size), (b, _) in pairwise([*steps, (end, 0)]))
    return Occupancy(start, end, holdings, max(busiest, *(size for _, size in steps)), total)


def _changes(moves: Sequence[Move], end: datetime) -> list[Move]:
    changes = [move for move in moves if move.type in _SIZING or not move.workers]
    alone = {
        move.trial_id: replace(move, type="alone", time=move.alone_since, workers=1, reason="its loop ended")
        for move in changes
        if move.alone_since and move.workers and move.time < move.alone_since
    }
    return sorted((m for m in [*changes, *alone.values()] if m.time <= end), key=lambda move: move.time)


def _runs(slots: list[int]) -> Iterator[range]:
    for _, pairs in groupby(enumerate(sorted(slots)), key=lambda pair: pair[1] - pair[0]):
        run = [slot for _, slot in pairs]
        yield range(run[0], run[-1] + 1)
