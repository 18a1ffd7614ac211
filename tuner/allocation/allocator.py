"""Waiting trials first; spare slots go to running trials."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.resources import Resources


@dataclass(frozen=True)
class Running:
    """A trial that holds workers. One that cannot be resized now has `least` and `most` at `workers`."""

    id: str
    sweep: str
    each: Resources  # of one worker
    workers: int
    least: int
    most: int
    pinned: int | None = None


@dataclass(frozen=True)
class Waiting:
    """A trial that exists and could run, or with no `id`, the `count` that a sweep has yet to create."""

    sweep: str
    each: Resources
    least: int
    id: str | None = None
    pinned: int | None = None
    count: int = 1


@dataclass(frozen=True)
class Start:
    trial: Waiting
    workers: int


@dataclass(frozen=True)
class Size:
    workers: int
    reason: str


@dataclass(frozen=True)
class Allocation:
    sizes: dict[str, Size]
    starts: list[Start]


def allocate(capacity: Resources, running: Sequence[Running], waiting: Sequence[Waiting]) -> Allocation:
    """Earlier entries win ties, and applying the result leaves nothing more to change."""
    workers = {trial.id: min(trial.workers, trial.pinned or trial.least) for trial in running}
    free = capacity
    for trial in running:
        free -= trial.each * workers[trial.id]

    held: Counter[str] = Counter()
    for trial in running:
        extra = min((trial.pinned or trial.least) - workers[trial.id], free.room_for(trial.each))
        workers[trial.id] += extra
        free -= trial.each * extra
        held[trial.sweep] += workers[trial.id] * trial.each.cpus

    starts, free = _admit(free, held, [w for w in waiting if capacity.room_for(w.each) >= w.least])

    while growing := [
        t for t in running if not t.pinned and workers[t.id] < t.most and free.room_for(t.each)
    ]:
        # Among equals, a trial keeps a worker that it has before another gains one.
        trial = min(growing, key=lambda t: (workers[t.id], t.workers <= workers[t.id]))
        workers[trial.id] += 1
        free -= trial.each

    return Allocation({t.id: Size(workers[t.id], _reason(t, workers[t.id], starts)) for t in running}, starts)


def _admit(free: Resources, held: Counter[str], waiting: Sequence[Waiting]) -> tuple[list[Start], Resources]:
    """Existing trials go before new ones, and the sweep that holds the fewest slots goes first."""
    left = {index: entry.count for index, entry in enumerate(waiting)}
    starts: list[Start] = []
    while left := {index: count for index, count in left.items() if count}:
        index = min(left, key=lambda i: (waiting[i].id is None, held[waiting[i].sweep]))
        entry = waiting[index]
        if free.room_for(entry.each) < entry.least:
            # Smaller trials do not overtake it, or it could wait for ever. But while it waits for
            # GPUs, those that need none may run.
            if entry.each.gpus * entry.least <= free.gpus:
                break
            left = {i: count for i, count in left.items() if not waiting[i].each.gpus}
            continue
        starts.append(Start(entry, min(entry.pinned or entry.least, free.room_for(entry.each))))
        free -= entry.each * starts[-1].workers
        held[entry.sweep] += entry.each.cpus * starts[-1].workers
        left[index] -= 1
    return starts, free


def _reason(trial: Running, workers: int, starts: Sequence[Start]) -> str:
    if trial.pinned:
        short = "" if workers == trial.pinned else ", and waiting for more slots"
        return f"pinned to {trial.pinned} on request{short}"
    if workers >= trial.workers:
        return "slots were free"
    return "a waiting trial needs the slots" if starts else "another trial needs the slots"
