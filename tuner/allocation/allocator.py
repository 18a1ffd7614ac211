"""Waiting trials first; spare slots go to running trials."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Running:
    """A trial that holds workers. One that cannot be resized now has `least` and `most` at `workers`."""

    id: str
    sweep: str
    cpus: int
    workers: int
    least: int
    most: int
    pinned: int | None = None


@dataclass(frozen=True)
class Waiting:
    """A trial that exists and could run, or with no `id`, the `count` that a sweep has yet to create."""

    sweep: str
    cpus: int
    least: int
    id: str | None = None
    pinned: int | None = None
    count: int = 1


@dataclass(frozen=True)
class Start:
    trial: Waiting
    workers: int

    @property
    def slots(self) -> int:
        return self.workers * self.trial.cpus


@dataclass(frozen=True)
class Size:
    workers: int
    reason: str


@dataclass(frozen=True)
class Allocation:
    sizes: dict[str, Size]
    starts: list[Start]


def allocate(slots: int, running: Sequence[Running], waiting: Sequence[Waiting]) -> Allocation:
    """Share `slots` out. Earlier entries win ties, and applying the result leaves nothing more to change."""
    workers = {trial.id: min(trial.workers, trial.pinned or trial.least) for trial in running}
    free = slots - sum(workers[trial.id] * trial.cpus for trial in running)

    for trial in running:
        extra = min((trial.pinned or trial.least) - workers[trial.id], max(free, 0) // trial.cpus)
        workers[trial.id] += extra
        free -= extra * trial.cpus

    held: Counter[str] = Counter()
    for trial in running:
        held[trial.sweep] += workers[trial.id] * trial.cpus
    starts = _admit(free, held, [entry for entry in waiting if entry.least * entry.cpus <= slots])
    free -= sum(start.slots for start in starts)

    while growing := [t for t in running if not t.pinned and workers[t.id] < t.most and t.cpus <= free]:
        # Among equals, a trial keeps a worker that it has before another gains one.
        trial = min(growing, key=lambda t: (workers[t.id], t.workers <= workers[t.id]))
        workers[trial.id] += 1
        free -= trial.cpus

    return Allocation({t.id: Size(workers[t.id], _reason(t, workers[t.id], starts)) for t in running}, starts)


def _admit(free: int, held: Counter[str], waiting: Sequence[Waiting]) -> list[Start]:
    """Existing trials go before new ones, and the sweep that holds the fewest slots goes first."""
    left = {index: entry.count for index, entry in enumerate(waiting) if entry.count}
    starts: list[Start] = []
    while left:
        index = min(left, key=lambda i: (waiting[i].id is None, held[waiting[i].sweep]))
        entry = waiting[index]
        if entry.least * entry.cpus > free:
            break  # Smaller trials do not overtake it, or it could wait for ever.
        start = Start(entry, min(entry.pinned or entry.least, free // entry.cpus))
        starts.append(start)
        free -= start.slots
        held[entry.sweep] += start.slots
        left[index] -= 1
        if not left[index]:
            del left[index]
    return starts


def _reason(trial: Running, workers: int, starts: Sequence[Start]) -> str:
    if trial.pinned:
        short = "" if workers == trial.pinned else ", and waiting for more slots"
        return f"pinned to {trial.pinned} on request{short}"
    if workers >= trial.workers:
        return "slots were free"
    return "a waiting trial needs the slots" if starts else "another trial needs the slots"
