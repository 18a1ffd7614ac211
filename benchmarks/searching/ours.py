"""The product's own searcher, stopping rule and summaries, called as the coordinator calls them."""

import math
from dataclasses import replace
from typing import Any

from searching.clock import Plan, Rows
from searching.tables import Table
from tuner.engine.messages import History, Observation, RungScore
from tuner.engine.search.suggestions import Suggestions
from tuner.reporting.summaries import Summaries
from tuner.spec import loading
from tuner.states import State
from tuner.stopping.auto import rungs_of
from tuner.stopping.rungs import Result

RULES: dict[str, Any] = {
    "ours": {"type": "auto"},
    "hyperband": {"type": "hyperband", "min_iter": 1, "promote": True},
    "unstopped": None,
}


def sweep(rule: str, table: Table, plan: Plan, seed: int) -> dict[str, Any]:
    return {
        "entrypoint": "searching.sleeping:train",
        "method": "bayes",
        "seed": seed,
        "run_cap": plan.trials or len(table.points),
        "metric": {"name": "score", "goal": "maximize", "summary": plan.summary},
        "parameters": {f"x{column}": {"min": 0.0, "max": 1.0} for column in range(table.points.shape[1])},
        "early_terminate": RULES[rule],
    }


class Ours:
    """With `as_service`, a row may be tried twice, and the searcher is not told the row's own parameters."""

    def __init__(self, rule: str, table: Table, plan: Plan, seed: int, *, as_service: bool = False) -> None:
        self.rows, self._plan, self._is_told_rows = (
            Rows(table, are_distinct=not as_service),
            plan,
            not as_service,
        )
        self._spec = spec = loading.load_dict(sweep(rule, table, plan, seed)).spec
        self._suggestions = Suggestions(History("", spec, 0, []))
        self._rungs = rungs_of(spec) if spec.early_terminate else None
        self._checks = set(spec.rungs)
        self._trials: list[Observation] = []
        self._summaries: list[Summaries] = []
        self._unfinished: set[int] = set()
        self._suspended: dict[int, int] = {}  # their rungs
        self._changed: set[int] = set()  # since the last suggestion

    def next_trial(self) -> int | None:
        if rungs := self._rungs:
            promoted = [n for n, rung in self._suspended.items() if rungs.verdict(n, rung) is False]
            if promoted:
                number = min(promoted, key=lambda n: rungs.urgency(n, self._suspended[n]))
                del self._suspended[number]
                return number
        if (number := len(self._trials)) == self._spec.trial_count:
            return None
        self._suggestions.observe(self._observed(n) for n in sorted(self._changed))
        params = self._suggestions.take(rungs.first_rung(number) if rungs else 1).params
        point = self.rows.take(list(params.values()))
        params = dict(zip(params, point.tolist(), strict=True)) if self._is_told_rows else params
        self._trials.append(Observation(number, params, State.RUNNING, None, 0))
        self._summaries.append(Summaries([each.objective for each in self._spec.objectives]))
        self._unfinished.add(number)
        self._changed = {number}
        if number + 1 == self._spec.trial_count:
            self._review()
        return number

    def report(self, number: int, reports: int, score: float, is_last: bool) -> bool:
        before, rungs, summaries = self._trials[number].score, self._rungs, self._summaries[number]
        summaries.add({"score": score}, reports)
        keeps_best = self._plan.summary == "best" and before is not None and not score > before
        value = before if keeps_best else None if math.isnan(score) else score
        self._trials[number] = Observation(number, self._trials[number].params, State.RUNNING, value, reports)
        if is_last:
            self._end(number, State.COMPLETED)
        elif rungs and reports in self._checks:
            judged = summaries.take_rung_value(is_auto=self._spec.stops_by_auto)
            rungs.arrive(Result("", number, reports, judged, can_wait=self._plan.can_wait), is_repeated=False)
            self._suspended[number] = reports
            self._changed.add(number)
        else:
            return True
        self._review()
        if goes_on := bool(rungs and number in self._suspended and rungs.verdict(number, reports) is False):
            del self._suspended[number]
        return goes_on

    def _review(self) -> None:
        if rungs := self._rungs:
            rungs.review(self._unfinished, self._spec.trial_count - len(self._trials))
            for number in [n for n, rung in self._suspended.items() if rungs.verdict(n, rung)]:
                del self._suspended[number]
                self._end(number, State.PRUNED)

    def _end(self, number: int, state: State) -> None:
        self._trials[number] = replace(self._trials[number], state=state)
        self._unfinished.remove(number)
        self._changed.add(number)
        if self._rungs and state is State.COMPLETED:
            self._rungs.note_completed(number)

    def _observed(self, number: int) -> Observation:
        results = self._rungs.of(number).values() if self._rungs else ()
        scores = (
            RungScore(r.rung, None if math.isnan(r.value) else r.value, True, r.missed) for r in results
        )
        return replace(self._trials[number], rungs=tuple(scores))
