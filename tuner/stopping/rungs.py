"""Early stopping: the verdict on each trial at each rung, which is to go on, to be pruned, or to wait.

A verdict that depends on results still to come is given as soon as no such result could change it.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

from tuner.spec.sweep import SweepSpec

LARGEST = 1e300  # a mean of infinities may be NaN


def finite(score: float) -> float:
    return max(-LARGEST, min(score, LARGEST))


@dataclass
class Result:
    """A trial's metric at one rung."""

    trial_id: str
    number: int
    rung: int
    value: float
    is_feasible: bool = True
    can_wait: bool = True
    pruned: bool | None = None  # until there is a verdict
    missed: bool = False  # it was outside the cut when it arrived
    own_score: float = math.nan  # that is compared with the others' `score`
    score: float = math.nan


class _Standing(NamedTuple):
    better: int
    others: int
    coming: int = 0  # the most results that may yet be added

    @property
    def at_worst(self) -> "_Standing":
        return _Standing(self.better + self.coming, self.others + self.coming)

    @property
    def at_best(self) -> "_Standing":
        return _Standing(self.better, self.others + self.coming)


class Rung:
    """The results at one rung, during one review. A feasible result is compared only with feasible ones."""

    def __init__(self, results: Collection[Result], coming: Callable[[], list[int]], uncreated: int) -> None:
        self._results, self._coming, self.uncreated = results, coming, uncreated
        self.scores, self.places = cache(self._scores), cache(self._places)

    @cached_property
    def coming(self) -> list[int]:
        """The numbers of the unfinished trials that may yet reach it."""
        return self._coming()

    def _scores(self, only_feasible: bool) -> list[float]:
        """In ascending order."""
        return sorted(each.score for each in self._results if each.is_feasible or not only_feasible)

    def _places(self, only_feasible: bool) -> dict[int, int]:
        """By trial number, from 0 for the best. Of equal results the earlier trial's is better."""
        keys = sorted((-r.score, r.number) for r in self._results if r.is_feasible or not only_feasible)
        return {number: place for place, (_, number) in enumerate(keys)}


class Rungs:
    """The rule of `hyperband` and `median`.

    Attributes:
        unsaved: By trial number, the lowest rung from which its results differ from those in SQL.
        pilots: No further trial may start until this many first ones have ended.
    """

    def __init__(self, spec: SweepSpec, results: Iterable[Result] = ()) -> None:
        assert spec.early_terminate
        assert spec.metric is not None
        self._spec, self._metric, self._settings = spec, spec.metric, spec.early_terminate
        self._eta: float = self._settings.eta or 2  # the median is the cut at one half
        self._by_trial: dict[int, dict[int, Result]] = {}  # in the order of the rungs
        self._compared: dict[int, dict[int, Result]] = {}  # by rung and number, those that set the cut
        self._open: dict[tuple[int, int], Result] = {}
        self._best: dict[int, float] = {}  # the best feasible score at each rung
        self.unsaved: dict[int, int] = {}
        self.pilots = 0
        for result in results:
            self._add(result)

    def of(self, number: int) -> dict[int, Result]:
        return self._by_trial.get(number, {})

    def verdict(self, number: int, rung: int) -> bool | None:
        """Whether the trial is pruned there. None if that is not decided."""
        return result.pruned if (result := self.of(number).get(rung)) else False

    def first_rung(self, number: int) -> int:
        """For this trial, results from before this report say too little to stop it or to choose it."""
        return 1

    def note_completed(self, number: int) -> None:
        """Only a rule that places its own rungs needs to know."""

    def urgency(self, number: int, rung: int | None) -> tuple[float, ...]:
        """Orders the trials that can go on. In a repeatable sweep, later trials wait for earlier ones."""
        result = None if self._spec.repeatable else self.of(number).get(rung or 0)
        return (1, -result.rung, -result.score) if result else (0, number)

    def has_missed(self, number: int) -> bool:
        return any(result.missed or result.pruned for result in self.of(number).values())

    def leads(self, number: int) -> bool:
        """Whether the trial has passed at least two rungs, and is the best at the latest."""
        if len(results := self.of(number)) < 2:
            return False
        latest = results[max(results)]
        return (
            latest.pruned is False
            and latest.is_feasible
            and latest.score >= self._best.get(latest.rung, math.inf)
        )

    def arrive(self, result: Result, *, is_repeated: bool) -> None:
        """A trial that runs again keeps its earlier results, up to the first that now differs."""
        earlier = self.of(result.number).get(result.rung)
        if earlier and (is_repeated or repr(earlier.value) == repr(result.value)):
            earlier.can_wait = result.can_wait
            self._add(earlier)
            return
        for outdated in [rung for rung in self.of(result.number) if rung >= result.rung]:
            del self._by_trial[result.number][outdated]
            self._compared.get(outdated, {}).pop(result.number, None)
            self._open.pop((outdated, result.number), None)
        self._add(result)
        self._note_change(result)

    def review(self, unfinished: Collection[int], uncreated: int, *, is_cut_short: bool = False) -> None:
        """Give the verdicts that can be given.

        Args:
            unfinished: The numbers of the trials that have not ended.
            uncreated: How many more trials will start.
            is_cut_short: A limit or a user ends the sweep before its last trial.
        """
        self._open = {key: result for key, result in self._open.items() if result.number in unfinished}
        repeats = self._spec.repeats
        for at, keys in groupby(sorted(self._open), key=lambda key: key[0]):
            coming = partial(self._coming, unfinished, at)
            rung = Rung(self._compared.get(at, {}).values(), coming, math.ceil(uncreated / repeats))
            for result in [self._open[key] for key in keys]:
                before = result.pruned, result.missed
                if math.isnan(result.value) or not self._may_stop(result):
                    result.pruned = math.isnan(result.value)
                elif result.number % repeats:
                    self._follow_first_repeat(result, unfinished)
                else:
                    self._judge(result, rung)
                if (result.pruned, result.missed) != before:
                    self._note_change(result)
                if result.pruned is not None:
                    del self._open[at, result.number]

    def _may_stop(self, result: Result) -> bool:
        return True

    def _judge(self, result: Result, rung: Rung) -> None:
        scores, coming = rung.scores(result.is_feasible), rung.coming
        among_all = _Standing(
            len(scores) - bisect_right(scores, result.own_score),
            len(scores) - 1,
            len(coming) + rung.uncreated,
        )
        waits_for_promotion = self._spec.promotes and result.can_wait
        # Higher rungs fill slowly. If their best waited for a cut, a small sweep would train no model until
        # nearly all of its trials had run.
        is_best_at_later_rung = among_all.better == 0 and result.rung > min(self.of(result.number))
        passes: bool | None
        if result.missed:
            passes = False
        elif self._spec.repeatable:
            if (passes := self._passes_among_earlier(result, coming)) is None:
                return
        elif waits_for_promotion:
            is_too_early = among_all.others < (self._settings.min_trials or 0)
            passes = self._is_within_cut(among_all) or is_best_at_later_rung or is_too_early
        else:
            own = bisect_left(scores, result.score)
            passes = self._passes(result, scores[:own] + scores[own + 1 :])
        result.missed = not passes
        if passes or not waits_for_promotion:
            result.pruned = not passes
        elif self._is_within_cut(among_all.at_worst if self._spec.repeatable else among_all):
            result.pruned = False
        elif among_all.better == 0:  # of too few trials for a cut, the best goes on in the end
            result.pruned = None if among_all.coming else False
        elif not self._is_within_cut(among_all.at_best):
            result.pruned = True

    def _passes_among_earlier(self, result: Result, coming: list[int]) -> bool | None:
        """None while results to come could change it.

        A trial that has missed a lower rung is left out, since when it arrives depends on later trials.
        """
        others = sorted(
            other.score
            for other in self._compared[result.rung].values()
            if other.number < result.number and (other.is_feasible or not result.is_feasible)
            if not self._has_missed_below(other.number, result.rung)
        )
        unknown = sum(n < result.number and not self._has_missed_below(n, result.rung) for n in coming)
        if self._passes(result, others + [LARGEST] * unknown):
            return True
        may_pass = self._passes(result, others) or self._passes(result, [-LARGEST] * unknown + others)
        return None if may_pass else False

    def _passes(self, result: Result, others: list[float]) -> bool:
        """The stopping rule, of ASHA and of the median alike: the cut is a quantile of the others' scores."""
        if len(others) < (self._settings.min_trials or 1):
            return True
        above = (len(others) - 1) / self._eta
        upper, lower = others[-1 - math.floor(above)], others[-1 - math.ceil(above)]
        return result.own_score >= upper - above % 1 * (upper - lower)

    def _is_within_cut(self, standing: _Standing) -> bool:
        """The rule for promotion. It rounds down, because a trial that waits can still go on later."""
        return standing.better + 1 <= (standing.others + 1) / self._eta

    def _follow_first_repeat(self, result: Result, unfinished: Collection[int]) -> None:
        """A configuration's trials all stop at one rung, so that their mean is of equally long trainings."""
        number = result.number - result.number % self._spec.repeats
        if (first := self.of(number).get(result.rung)) is None:
            result.pruned = None if number in unfinished and self._may_reach(number, result.rung) else False
            return
        result.missed, result.pruned = first.missed, first.pruned
        if first.pruned is None and (number not in unfinished or (first.missed and not result.can_wait)):
            result.pruned = True

    def _coming(self, unfinished: Collection[int], rung: int) -> list[int]:
        return [n for n in unfinished if n % self._spec.repeats == 0 and self._may_reach(n, rung)]

    def _may_reach(self, number: int, rung: int) -> bool:
        return not any(result.pruned or result.rung >= rung for result in self.of(number).values())

    def _has_missed_below(self, number: int, rung: int) -> bool:
        return self._spec.promotes and any(r.missed and r.rung < rung for r in self.of(number).values())

    def _add(self, result: Result) -> None:
        own = self._by_trial.setdefault(result.number, {})
        own[result.rung] = result
        if result.pruned is None:
            self._open[result.rung, result.number] = result
        if math.isnan(result.value):
            return
        result.own_score = result.score = self._score(result)
        if self._settings.type == "median":
            scores = [self._score(each) for each in own.values() if each.rung <= result.rung]
            result.own_score, result.score = max(scores), fmean(scores)
        if result.number % self._spec.repeats == 0:
            self._compared.setdefault(result.rung, {})[result.number] = result
            if result.is_feasible:
                self._best[result.rung] = max(result.score, self._best.get(result.rung, -math.inf))

    def _score(self, result: Result) -> float:
        return finite(self._metric.score(result.value))

    def _note_change(self, result: Result) -> None:
        self.unsaved[result.number] = min(result.rung, self.unsaved.get(result.number, result.rung))
