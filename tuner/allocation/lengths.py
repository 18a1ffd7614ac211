"""Estimates how long a sweep's trials take, and what it costs to pause and resume one."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean, median
from typing import Any, NamedTuple

_TRIALS_REMEMBERED = 32
_PAUSES_REMEMBERED = 5
_PAUSE_SECONDS = 0.1  # until a pause has been measured
_LIKE_LENGTH = 1.5  # trials whose lengths differ by no more than this factor are alike
_MIN_ESTIMATED_SECONDS = 2.0  # shorter trials differ mostly by chance

Params = Mapping[str, Any]


class Length(NamedTuple):
    """A trial's times in seconds, on the sweep's least number of workers."""

    set_up: float  # from the start of its process until its first step
    steps: float  # for all its steps
    left: float  # for the steps that it has yet to take
    params: Params


class Lengths:
    """The lengths of one sweep's paused and completed trials. Each `running` argument adds the others."""

    def __init__(self) -> None:
        self._paused: dict[str, Length] = {}
        self._completed: deque[Length] = deque(maxlen=_TRIALS_REMEMBERED)
        self._reports: deque[int] = deque(maxlen=_TRIALS_REMEMBERED)  # of completed trials without a loop
        self._pauses: deque[float] = deque(maxlen=_PAUSES_REMEMBERED)

    @property
    def pause_seconds(self) -> float:
        """From asking a trial to pause until its slots are free."""
        return median(self._pauses) if self._pauses else _PAUSE_SECONDS

    def note_pause(self, trial: str, length: Length, seconds: float) -> None:
        self._paused[trial] = length
        self._pauses.append(seconds)

    def note_completion(self, length: Length, reports: int | None = None) -> None:
        """`reports` is for a trial without a step loop, such as a script."""
        self._completed.append(length)
        self._reports.extend([] if reports is None else [reports])

    def estimate(self, seconds: float, reports: int, reported_after: float, params: Params) -> Length | None:
        """Return the length of a trial without a step loop, if the completed ones tell it.

        It has run for `seconds`, and made the last of its reports after `reported_after`.
        """
        if not self._reports:
            return None
        totals, expected = [each.steps for each in self._completed], self._reports[0]
        if set(self._reports) == {expected} and max(2, expected / 4) <= reports <= expected:
            total = reported_after * expected / reports
        elif max(*totals, seconds) <= _LIKE_LENGTH * min(totals):
            total = fmean(totals)
        else:
            return None
        return Length(0, total, max(0, total - seconds), params) if total >= _MIN_ESTIMATED_SECONDS else None

    def forget(self, trial: str) -> None:
        self._paused.pop(trial, None)

    def at_pause(self, trial: str) -> Length | None:
        return self._paused.get(trial)

    def typical(self, running: Iterable[Length]) -> Length | None:
        """Return the expected length of a trial that has not started, or None if no trial's is known."""
        if not (known := self._known(running)):
            return None
        steps = fmean(each.steps for each in known)
        return Length(median(each.set_up for each in known), steps, steps, {})

    def is_typical(self, params: Params, running: Iterable[Length]) -> bool:
        """Return whether a trial with these parameters can be expected to take the typical time.

        It can if the known trials are alike in length, and it differs from them only in parameters in which
        they differ from each other.
        """
        known = self._known(running)
        seconds = [each.steps for each in known]
        if not known or max(seconds) > _LIKE_LENGTH * min(seconds):
            return False
        seen = [dict(_leaves(each.params)) for each in known]
        values = ((value, {each.get(name) for each in seen}) for name, value in _leaves(params))
        return all(value in others or len(others) > 1 for value, others in values)

    def _known(self, running: Iterable[Length]) -> list[Length]:
        return [*self._completed, *self._paused.values(), *running]


def _leaves(params: Params, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    for name, value in params.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, (*path, name))
        else:
            yield (*path, name), repr(value)
