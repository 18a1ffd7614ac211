"""Recognizes the reports that a resumable program repeats when it goes on from an older checkpoint."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from tuner.metrics import Metrics

_COUNTER = re.compile(r"(?:^|[\W_])(?:fold|round|epoch|episode|step|batch|iter|iteration|update)$", re.I)

Position = tuple[float, ...]


class RepeatedReports:
    """A report is repeated if a stored one has the same names, and the same step or counters such as `epoch`.

    Once a report with those names is new, so are all that follow it.
    """

    def __init__(self, reports: Sequence[Metrics], steps: Sequence[int]) -> None:
        self._stored: dict[frozenset[str], list[tuple[int, Metrics]]] = defaultdict(list)
        for step, metrics in zip(steps, reports, strict=True):
            self._stored[_names(metrics)].append((step, metrics))
        self._ahead: dict[frozenset[str], set[Position]] = {}  # what the program has yet to repeat
        self._dropped: Metrics = {}

    def drops(self, metrics: Metrics, step: int | None) -> bool:
        """`step` is None unless the program has given one."""
        if not (self._stored or self._ahead or self._dropped):
            return False
        if stored := self._stored.pop(names := _names(metrics), None):
            self._ahead[names] = _latest_run(
                [_position(each, None if step is None else at) for at, each in stored]
            )
        if (position := _position(metrics, step)) in self._ahead.get(names, ()):
            self._ahead[names].remove(position)
            self._dropped |= metrics
            return True
        self._ahead.pop(names, None)
        self._dropped = {name: value for name, value in self._dropped.items() if name not in metrics}
        return False

    def last_dropped(self) -> Metrics:
        """The program's latest values that no report has. They describe the model that it ends with."""
        return self._dropped


def _names(metrics: Metrics) -> frozenset[str]:
    """A stored report also has the names that were derived, such as `loss.min`."""
    return frozenset(name for name in metrics if name.rpartition(".")[0] not in metrics)


def _position(metrics: Metrics, step: int | None) -> Position:
    counters = tuple(value for name, value in sorted(metrics.items()) if _COUNTER.search(name))
    return counters if step is None else (step, *counters)


def _latest_run(positions: Sequence[Position]) -> set[Position]:
    """Those since the counters last began again. It is empty if they do not tell one report from the next."""
    if not positions[0] or any(one == other for one, other in pairwise(positions)):
        return set()
    run: set[Position] = set()
    for position in positions:
        if position in run:
            run.clear()
        run.add(position)
    return run
