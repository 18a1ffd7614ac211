"""Predicts a trial's step time on any number of workers, from the timings of its sweep's trials.

The model is: step time = compute + overhead. Compute is divided among the workers by shards. Overhead is the
rest of a measured step time: exchanging gradients, and work that every worker repeats. For a size with no
measurement, overhead is interpolated, or assumed to be no larger than at smaller sizes. That estimate is
optimistic, so the allocator tries new sizes.
"""

import math
import statistics
from dataclasses import dataclass, field
from typing import NamedTuple

# Timings expire, because a slow one may have been caused by a busy machine. The time to live (TTL) grows with
# the age of the sweep.
_MIN_TTL_SECONDS = 60.0
_MAX_TTL_SECONDS = 1800.0
_MIN_TTL_STEPS = 500
_TTL_PER_SWEEP_AGE = 4

# A step time is the median of the latest timings, so that one disturbed timing changes nothing.
_TIMINGS_KEPT = 5
_TIMINGS_TO_CONFIRM = 3

# A load is the fraction of a node's slots that other trials hold. Loads that differ by no more are alike.
_LIKE_LOAD = 0.25


class Size(NamedTuple):
    workers: int
    spread: bool = False  # whether the workers are on more than one node


@dataclass(frozen=True, slots=True)
class Curve:
    """Predicts one trial's step time for any size."""

    shards: int
    min_workers: int  # the sweep's minimum number of workers, at which overhead is defined as 0
    compute: float  # the seconds that one worker would need for all shards
    overheads: dict[Size, float]

    def seconds(self, size: Size) -> float:
        share = self.compute * _compute_fraction(self.shards, size.workers)
        if size.workers == self.min_workers or not self.overheads:
            return share
        if (known := self.overheads.get(size)) is not None:
            return share + known
        below, above = (self.min_workers, 0.0), None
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
    """One trial's latest step times at one size, all under like load."""

    samples: list[float]
    load: float
    expires_at: float
    seconds: float = field(init=False)

    def __post_init__(self) -> None:
        self.seconds = statistics.median(self.samples)

    @property
    def is_confirmed(self) -> bool:
        return len(self.samples) >= _TIMINGS_TO_CONFIRM

    def adjusted(self, factor: float = 1.0, extra: float = 0.0) -> "_Timing":
        return _Timing([each * factor + extra for each in self.samples], self.load, self.expires_at)


@dataclass(slots=True)
class _OverheadSample:
    """The overhead that was measured at one size, for a trial with this compute time."""

    compute: float
    overhead: float
    expires_at: float


@dataclass
class Speeds:
    """The step timings of one sweep. The `now` arguments are seconds on any one clock."""

    shards: int
    min_workers: int
    _timings: dict[str, dict[Size, _Timing]] = field(default_factory=dict)
    _overhead_samples: dict[Size, dict[int, _OverheadSample]] = field(default_factory=dict)
    _latest_compute: float | None = None
    _first_observed_at: float | None = None

    def observe(self, trial: str, size: Size, seconds: float, now: float, load: float = 0.0) -> None:
        self._first_observed_at = now if self._first_observed_at is None else self._first_observed_at
        ttl = min(_TTL_PER_SWEEP_AGE * (now - self._first_observed_at), _MAX_TTL_SECONDS)
        until = now + max(ttl, _MIN_TTL_SECONDS, _MIN_TTL_STEPS * seconds)
        timings, size = self._timings.setdefault(trial, {}), self._canonical(size)
        samples = [max(seconds, 1e-9)]
        if (earlier := timings.get(size)) and not is_like_load(earlier.load, load):
            # Sizes that were timed under the old load keep their ratio to this one.
            for other, timing in timings.items():
                if is_like_load(timing.load, earlier.load) and not is_like_load(timing.load, load):
                    timings[other] = timing.adjusted(factor=samples[0] / earlier.seconds)
                    timings[other].load = load
        elif earlier and earlier.expires_at > now:
            samples, load = (earlier.samples + samples)[-_TIMINGS_KEPT:], earlier.load
        timings[size] = _Timing(samples, load, until)
        if base := timings.get(Size(self.min_workers)):
            compute = self._latest_compute = base.seconds / _compute_fraction(self.shards, self.min_workers)
            # A size that was timed under more load than the least size says nothing about other trials.
            if size.workers != self.min_workers and load <= base.load + _LIKE_LOAD:
                sample = _OverheadSample(compute, self._overhead(timings, size, compute), until)
                self._overhead_samples.setdefault(size, {})[round(math.log2(compute))] = sample

    def scale_compute(self, trial: str, factor: float) -> None:
        """Multiply a trial's compute time by `factor` after its batch has grown. Overhead is unchanged."""
        timings = self._timings.get(trial, {})
        if (compute := self._estimate_compute(timings)) is not None:
            for size, timing in timings.items():
                share = compute * _compute_fraction(self.shards, size.workers)
                timings[size] = timing.adjusted(extra=(factor - 1) * share)

    def forget(self, trial: str) -> None:
        """Drop a trial's timings. The sweep keeps the overhead samples that came from them."""
        self._timings.pop(trial, None)

    def has_timed(self, trial: str, size: Size) -> bool:
        return self._canonical(size) in self._timings.get(trial, ())

    def has_confirmed(self, trial: str, size: Size) -> bool:
        timing = self._timings.get(trial, {}).get(self._canonical(size))
        return timing is not None and timing.is_confirmed

    def curve(self, trial: str, now: float) -> Curve | None:
        """Return the trial's step time model, or None if its compute time is unknown.

        The compute time is known once the trial has a timing at the minimum size, or at a size for which the
        sweep has an overhead sample.
        """
        timings = self._timings.get(trial, {})
        if (compute := self._estimate_compute(timings)) is None:
            return None
        overheads = self._estimate_overheads(compute, now)
        for size, timing in timings.items():
            if size.workers != self.min_workers and timing.expires_at > now:
                overheads[size] = self._overhead(timings, size, compute)
        return Curve(self.shards, self.min_workers, compute, overheads)

    def typical(self, now: float) -> Curve | None:
        """Return a model for a trial that has not started, based on the latest measured compute time."""
        compute = self._latest_compute
        return (
            None
            if compute is None
            else Curve(self.shards, self.min_workers, compute, self._estimate_overheads(compute, now))
        )

    def _canonical(self, size: Size) -> Size:
        return Size(self.min_workers) if size.workers == self.min_workers else size

    def _overhead(self, timings: dict[Size, _Timing], size: Size, compute: float) -> float:
        timing, base = timings[size], timings.get(Size(self.min_workers))
        overhead = timing.seconds - compute * _compute_fraction(self.shards, size.workers)
        # If other trials slowed only the least size, the speed-up would seem greater than the workers added.
        return max(overhead, 0.0) if base and timing.load < base.load - _LIKE_LOAD else overhead

    def _estimate_compute(self, timings: dict[Size, _Timing]) -> float | None:
        if base := timings.get(Size(self.min_workers)):
            return base.seconds / _compute_fraction(self.shards, self.min_workers)
        for size, timing in timings.items():
            if samples := self._overhead_samples.get(size):
                share = _compute_fraction(self.shards, size.workers)
                times = [(each.compute * share + each.overhead, each.compute) for each in samples.values()]
                seconds, compute = min(times, key=lambda pair: abs(pair[0] - timing.seconds))
                return compute * timing.seconds / seconds
        return None

    def _estimate_overheads(self, compute: float, now: float) -> dict[Size, float]:
        overheads = {}
        for size, samples in self._overhead_samples.items():
            nearest = min(samples.values(), key=lambda sample: abs(math.log(sample.compute / compute)))
            if nearest.expires_at > now:
                # If compute differs because of the batch size, overhead stays the same. If it differs because
                # of the model size, overhead scales with it. The cause is unknown, so take the optimistic
                # estimate.
                scaled = nearest.overhead * compute / nearest.compute
                overheads[size] = scaled if scaled < 0 else min(nearest.overhead, scaled)
        return overheads


def is_like_load(one: float, other: float) -> bool:
    return abs(one - other) <= _LIKE_LOAD


def _compute_fraction(shards: int, workers: int) -> float:
    """Return the fraction of a step's compute that the busiest worker does."""
    return -(-shards // workers) / shards
