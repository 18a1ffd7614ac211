"""`early_terminate: {type: auto}`: successive halving that places its own rungs, and notices stalls.

A trial gives its value at every check. Every fourth check is a rung. The constants were chosen with
`benchmarks/search.py`.
"""

import math
from collections.abc import Collection, Iterable

from tuner.spec.policies import AUTO_RUNGS
from tuner.spec.sweep import SweepSpec
from tuner.stopping import placement
from tuner.stopping.rungs import Result, Rung, Rungs

# One trial in ETA goes on while a new trial could take its slot, and one in LAST_ETA if none could.
ETA, LAST_ETA = 6, 3
_PLACES_THAT_WAIT = 20  # behind the cut

# Small differences before any real progress often do predict the result, and are cheap to act on. A large
# sweep judges its first trials by them, as long as it has this many trials left to make up for a mistake.
_SCREENED_TRIALS = 64

_STALL_REPORTS, _STALL_SHARE = 4, 1 / 3
_MOST_PILOTS, _TRIALS_PER_PILOT = 8, 5


def rungs_of(spec: SweepSpec, results: Iterable[Result] = ()) -> Rungs:
    """Return the sweep's rule."""
    return (AutoRungs if spec.stops_by_auto else Rungs)(spec, results)


def last_gain(values: dict[int, float]) -> int:
    """Given a trial's best value so far by check, return the check at which it last changed."""
    return min(check for check, value in values.items() if value == values[max(values)])


class AutoRungs(Rungs):
    """In a repeatable sweep, the `pilots` run to their ends first, and only their curves place the rungs."""

    def __init__(self, spec: SweepSpec, results: Iterable[Result] = ()) -> None:
        super().__init__(spec, results)
        configurations = spec.trial_count // spec.repeats
        if spec.repeatable:
            self.pilots = spec.repeats * min(math.ceil(configurations / _TRIALS_PER_PILOT), _MOST_PILOTS)
        screened = 0 if spec.repeatable else min(configurations - _SCREENED_TRIALS, _SCREENED_TRIALS)
        self._screened = spec.repeats * screened
        self._eta = LAST_ETA
        self._is_ending = self._is_cut_short = self._awaits_pilots = False
        self._counts_best = self._metric.summary == "best" or self._metric.name.endswith((".min", ".max"))
        # Under any other summary, a stall says little about the value that counts.
        self._suspends_stalled = self._counts_best and not spec.repeatable and spec.repeats == 1
        self._length = 0  # the furthest check of a trial that has completed
        self._place_rungs()

    def first_rung(self, number: int) -> int:
        return self._first_by_length if number < self._screened else self._first_by_progress

    def note_completed(self, number: int) -> None:
        if self._places_rungs(number):
            self._length = max([self._length, *self.of(number)])

    def leads(self, number: int) -> bool:
        return super().leads(number) and max(self.of(number)) >= 3 * self.first_rung(number)

    def review(self, unfinished: Collection[int], uncreated: int, *, is_cut_short: bool = False) -> None:
        self._is_ending, self._is_cut_short = not uncreated, is_cut_short
        self._awaits_pilots = any(number in unfinished for number in range(self.pilots))
        self._place_rungs()
        super().review(unfinished, uncreated)
        if self._is_ending and not self._spec.repeatable and self._end_waits(unfinished):
            super().review(unfinished, uncreated)  # for the repeats that follow those verdicts

    def _end_waits(self, unfinished: Collection[int]) -> bool:
        """Once no more trials will start. Returns whether there are new verdicts."""
        waiting = [result for result in self._open.values() if not result.number % self._spec.repeats]
        going = set(unfinished) - {result.number for result in self._open.values()}
        if self._knows_length:  # results up to the next rung may still show that a rung is too early
            slowest = min((max(self.of(number), default=0) for number in going), default=math.inf)
            decided = [result for result in waiting if 3 * result.rung <= slowest]
        else:  # some trial must complete
            decided = [] if going else sorted(waiting, key=lambda r: (r.is_feasible, r.rung, r.score))[-1:]
        for result in decided:
            result.pruned = self._knows_length
            self._note_change(self._open.pop((result.rung, result.number)))
        return bool(decided)

    def _place_rungs(self) -> None:
        scores: placement.Scores = {}
        for check, results in self._compared.items():
            if found := {n: r.score for n, r in results.items() if r.is_feasible and self._places_rungs(n)}:
                scores[check] = found
        self._furthest, self._top = max(scores, default=0), placement.top(scores)
        self._knows_length = 0 < self._furthest <= 3 * self._length
        self._first_by_length = placement.first_by_length(scores)
        self._first_by_progress = placement.first_by_progress(scores, ETA)

    def _places_rungs(self, number: int) -> bool:
        return number < self.pilots or not self._spec.repeatable

    def _may_stop(self, result: Result) -> bool:
        if (
            self._awaits_pilots and result.number >= self.pilots
        ):  # it began before an objective asked to prune
            return result.rung in AUTO_RUNGS
        is_near_end = result.rung == self._length == self._furthest
        if result.number < self.pilots or result.rung < self.first_rung(result.number) or is_near_end:
            return False
        return result.rung in AUTO_RUNGS or self._has_stalled(result)

    def _has_stalled(self, result: Result) -> bool:
        if not (self._suspends_stalled and result.can_wait) or (self._is_ending and not self._is_cut_short):
            return False
        gained_at = last_gain({check: each.value for check, each in self.of(result.number).items()})
        is_long_ago = result.rung - gained_at >= max(_STALL_REPORTS, _STALL_SHARE * result.rung)
        return is_long_ago and result.score < self._top

    def _judge(self, result: Result, rung: Rung) -> None:
        if self._spec.repeatable:
            return None if self._awaits_pilots else super()._judge(result, rung)
        places = rung.places(result.is_feasible)
        place, count = places[result.number], len(places)
        if not result.can_wait:
            result.missed = result.pruned = self._knows_length and place >= count / LAST_ETA
            return None
        is_later = result.rung > self.first_rung(result.number)
        # A best report is partly luck. Under the stricter cut, one could keep all others from completing.
        is_lenient = (is_later and self._counts_best) or (self._is_ending and not self._is_cut_short)
        cut = count // (LAST_ETA if is_lenient else ETA)
        if self._is_ending or is_later:
            cut = max(cut, 1)  # later rungs fill slowly, so their best does not wait for a cut
        if place < cut and result.rung in AUTO_RUNGS:
            result.pruned = False
        else:
            result.missed = True
            result.pruned = True if self._knows_length and place >= cut + _PLACES_THAT_WAIT else None
        return None
