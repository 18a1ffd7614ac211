"""Applies `auto` to the curves of a sweep that has run without early stopping."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from tuner.reporting.summaries import Summaries
from tuner.spec.policies import RECOMMENDED_STOPPING, Metric
from tuner.spec.sweep import SweepSpec
from tuner.stopping.auto import AutoRungs
from tuner.stopping.rungs import Result


@dataclass(frozen=True)
class Curve:
    checks: list[tuple[int, float]]  # each with the value that is judged there
    is_complete: bool
    is_feasible: bool

    @classmethod
    def of(cls, metric: Metric, values: Sequence[float], *, is_complete: bool, is_feasible: bool) -> Self:
        summaries, checks, asked_at = Summaries([metric.objective]), [], set(RECOMMENDED_STOPPING.rungs)
        for count, value in enumerate(values[:-1], 1):  # after the last, there is nothing to save
            summaries.add({metric.name: value}, count)
            if count in asked_at:
                checks.append((count, summaries.take_rung_value(is_auto=True)))
        return cls(checks, is_complete, is_feasible)


def stops(spec: SweepSpec, curves: Iterable[Curve]) -> dict[int, int]:
    """By trial number, the report at which it would have been pruned. The trials run one at a time."""
    ahead = [(curve, iter(curve.checks)) for curve in curves]
    rungs = AutoRungs(
        spec.model_copy(update={"early_terminate": RECOMMENDED_STOPPING, "run_cap": len(ahead)})
    )
    waiting: dict[int, int] = {}
    pruned: dict[int, int] = {}
    created = 0
    while waiting or created < len(ahead):
        if ready := [number for number, at in waiting.items() if rungs.verdict(number, at) is False]:
            number = min(ready, key=lambda each: rungs.urgency(each, waiting[each]))
        else:
            number, created = created, created + 1
        curve, checks = ahead[number]
        if check := next(checks, None):
            rungs.arrive(Result("", number, *check, curve.is_feasible), is_repeated=False)
            waiting[number] = check[0]
        else:
            waiting.pop(number, None)
            if curve.is_complete:
                rungs.note_completed(number)
        while True:
            rungs.review(waiting, len(ahead) - created)
            if not (ended := [each for each, at in waiting.items() if rungs.verdict(each, at)]):
                break
            pruned |= {each: waiting.pop(each) for each in ended}
    return pruned
