"""Step time by number of workers: what a sweep's trials have measured, and what follows from that.

A step is compute, which shards divide among the workers, plus overhead: exchanging gradients, and
whatever every worker repeats. Overhead is what the timings leave over. Where none is known it is
taken to be no larger than at the sizes below, so a size that has not been tried looks worth trying.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

# A bad timing may have been a busy moment. It is trusted the longer, the longer the sweep has run.
_LEAST_TRUST_SECONDS = 60.0
_MOST_TRUST_SECONDS = 1800.0
_LEAST_TRUST_STEPS = 500
_TRUST_PER_AGE = 4


class Size(NamedTuple):
    workers: int
    spread: bool = False  # over several nodes


@dataclass(frozen=True, slots=True)
class Curve:
    """One trial's step time at any size."""

    shards: int
    least: int  # where overhead is 0 by definition
    compute: float  # seconds, were one worker to take all shards
    overheads: dict[Size, float]

    def seconds(self, size: Size) -> float:
        share = self.compute * _share(self.shards, size.workers)
        if size.workers == self.least or not self.overheads:
            return share
        if (known := self.overheads.get(size)) is not None:
            return share + known
        below, above = (self.least, 0.0), None
        for (workers, spread), overhead in self.overheads.items():
            if workers <= size.workers and spread <= size.spread:
                below = max(below, (workers, max(overhead, 0.0)))
            elif spread == size.spread and (above is None or workers < above[0]):
                above = workers, max(overhead, 0.0)
        if above is None:
            return share + below[1]
        return share + below[1] + (above[1] - below[1]) * (size.workers - below[0]) / (above[0] - below[0])


@dataclass(slots=True)
class _Timing:
    seconds: float
    trusted_until: float


@dataclass(slots=True)
class _Lesson:
    """What one size cost trials of about this much compute."""

    compute: float
    overhead: float
    trusted_until: float


@dataclass
class Speeds:
    """One sweep's timings. Every call is told the time, in seconds from any origin."""

    shards: int
    least: int
    _timings: dict[str, dict[Size, _Timing]] = field(default_factory=dict)
    _lessons: dict[Size, dict[int, _Lesson]] = field(default_factory=dict)
    _latest_compute: float | None = None
    _began: float | None = None

    def observe(self, trial: str, size: Size, seconds: float, now: float) -> None:
        self._began = now if self._began is None else self._began
        trust = min(_TRUST_PER_AGE * (now - self._began), _MOST_TRUST_SECONDS)
        until = now + max(trust, _LEAST_TRUST_SECONDS, _LEAST_TRUST_STEPS * seconds)
        timings, size = self._timings.setdefault(trial, {}), self._canonical(size)
        if (earlier := timings.get(size)) and earlier.trusted_until > now:
            seconds = (seconds + earlier.seconds) / 2
        timings[size] = _Timing(max(seconds, 1e-9), until)
        if base := timings.get(Size(self.least)):
            compute = self._latest_compute = base.seconds / _share(self.shards, self.least)
            if size.workers != self.least:
                overhead = seconds - compute * _share(self.shards, size.workers)
                lesson = _Lesson(compute, overhead, until)
                self._lessons.setdefault(size, {})[round(math.log2(compute))] = lesson

    def scale_compute(self, trial: str, factor: float) -> None:
        """Its batch has grown. Overhead stays, so more workers may now pay."""
        timings = self._timings.get(trial, {})
        if (compute := self._compute(timings)) is not None:
            for size, timing in timings.items():
                timing.seconds += (factor - 1) * compute * _share(self.shards, size.workers)

    def forget(self, trial: str) -> None:
        """What it has taught the sweep stays."""
        self._timings.pop(trial, None)

    def has_timed(self, trial: str, size: Size) -> bool:
        return self._canonical(size) in self._timings.get(trial, ())

    def curve(self, trial: str, now: float) -> Curve | None:
        """None until it has been timed at the least size, or at one that its sweep can compare with that."""
        timings = self._timings.get(trial, {})
        if (compute := self._compute(timings)) is None:
            return None
        overheads = self._learnt(compute, now)
        for size, timing in timings.items():
            if size.workers != self.least and timing.trusted_until > now:
                overheads[size] = timing.seconds - compute * _share(self.shards, size.workers)
        return Curve(self.shards, self.least, compute, overheads)

    def typical(self, now: float) -> Curve | None:
        """For a trial that has yet to start."""
        compute = self._latest_compute
        return (
            None if compute is None else Curve(self.shards, self.least, compute, self._learnt(compute, now))
        )

    def _canonical(self, size: Size) -> Size:
        return Size(self.least) if size.workers == self.least else size

    def _compute(self, timings: dict[Size, _Timing]) -> float | None:
        if base := timings.get(Size(self.least)):
            return base.seconds / _share(self.shards, self.least)
        for size, timing in timings.items():
            if lessons := self._lessons.get(size):
                share = _share(self.shards, size.workers)
                times = [(each.compute * share + each.overhead, each.compute) for each in lessons.values()]
                seconds, compute = min(times, key=lambda pair: abs(pair[0] - timing.seconds))
                return compute * timing.seconds / seconds
        return None

    def _learnt(self, compute: float, now: float) -> dict[Size, float]:
        overheads = {}
        for size, lessons in self._lessons.items():
            like = min(lessons.values(), key=lambda lesson: abs(math.log(lesson.compute / compute)))
            if like.trusted_until > now:
                # A larger batch leaves overhead as it is, and a larger model scales it. Hope for the better.
                scaled = like.overhead * compute / like.compute
                overheads[size] = scaled if scaled < 0 else min(like.overhead, scaled)
        return overheads


def _share(shards: int, workers: int) -> float:
    """Of a step's compute, the part that the busiest worker does."""
    return -(-shards // workers) / shards
