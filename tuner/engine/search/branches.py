"""Enumerates a grid whose parameters an objective asks for as it runs.

A trial takes the first value of each parameter that its proposal lacks. Every other value of such a
parameter, with the answers before it, is a branch that a later trial takes.
"""

from collections import deque
from collections.abc import Iterable, Iterator

from tuner.engine.messages import Observation, Suggestion
from tuner.states import State
from tuner.suggesting import plain_data, ranges
from tuner.suggesting.answers import Proposal


class Branches:
    def __init__(self, repeats: int) -> None:
        self._repeats = repeats
        self._depths: dict[int, int] = {}  # by number, how many answers are known of a trial that may run
        self._created = 0
        self._open: deque[Iterator[Suggestion]] = deque()
        self._taken: set[str] = set()
        self._latest: dict[int, Suggestion] = {}  # by configuration

    def awaited(self, created: int) -> list[int]:
        """The numbers of the trials that may show further branches."""
        return [*self._depths, *range(self._created, created)]

    def observe(self, trials: Iterable[Observation]) -> None:
        for trial in trials:
            self._created = max(self._created, trial.number + 1)
            if trial.number % self._repeats or trial.proposal.fixed:
                continue
            self._taken.add(_key(own := Suggestion(trial.params, trial.proposal)))
            if (configuration := trial.number // self._repeats) >= max(self._latest, default=0):
                self._latest = {configuration: own}
            for depth in range(self._depths.pop(trial.number, 0), len(trial.asked)):
                self._open.append(_others_at(trial, depth))
            if not trial.state.ended or trial.state is State.FAILED:  # it may be retried
                self._depths[trial.number] = len(trial.asked)

    def take(self, number: int) -> Suggestion:
        configuration = number // self._repeats
        while configuration not in self._latest:
            if (branch := next(self._open[0], None)) is None:
                self._open.popleft()
            elif _key(branch) not in self._taken:
                self._taken.add(_key(branch))
                self._latest = {configuration: branch}
        return self._latest[configuration]


def _others_at(trial: Observation, depth: int) -> Iterator[Suggestion]:
    *before, (name, (_, of_range)) = list(trial.asked.items())[: depth + 1]
    if of_range and name not in trial.proposal.values:
        earlier = {each: value for each, (value, _) in before}
        for index in range(1, ranges.count(of_range) or 1):
            yield Suggestion(trial.params, Proposal(values=earlier | {name: ranges.at(of_range, index)}))


def _key(suggestion: Suggestion) -> str:
    return plain_data.key([suggestion.params, suggestion.proposal.values])
