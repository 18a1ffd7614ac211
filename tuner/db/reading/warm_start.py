"""Finds the results of earlier sweeps that fit a new sweep's space and metrics.

They are copied at submission, so the new sweep does not change when an earlier one is extended or deleted.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from tuner import metrics
from tuner.db.reading import lookup, queries
from tuner.db.tables import ReportRow, SweepRow, TrialRow
from tuner.errors import Mistake, SpecError
from tuner.reporting.series import Series
from tuner.spec import domains
from tuner.spec.policies import Metric
from tuner.spec.space import Leaf, Point, Space
from tuner.spec.sweep import SweepSpec
from tuner.states import State
from tuner.suggesting.ranges import Range

# The searcher learns from no more than a few hundred results.
_BEST_KEPT, _OTHERS_KEPT = 50, 300

# `params`, `state`, `reports`, and in `metrics` the values that count. For an objective also `distributions`.
Result = dict[str, Any]


class _DoesNotFit(Exception):
    pass


def results(session: Session, spec: SweepSpec) -> tuple[list[Result], list[str]]:
    """Return the results, and warnings. Raises `SpecError` if a sweep is not found, or nothing fits."""
    found = list(_of_study(spec))
    warnings: list[str] = []
    misfits: list[str] = []
    for sweep in dict.fromkeys(_sweep(session, text) for text in spec.warm_start or ()):
        earlier, causes, before = SweepSpec.model_validate(sweep.spec), Counter[str](), len(found)
        space = earlier.space_with(sweep.asked)
        ended = TrialRow.state.in_([State.COMPLETED, State.PRUNED]) & (TrialRow.sweep_id == sweep.id)
        for trial in session.scalars(select(TrialRow).where(ended).order_by(TrialRow.number)):
            try:
                found.append(_result(session, spec, earlier, space, trial))
            except _DoesNotFit as cause:
                causes[str(cause)] += 1
        label, fitting = f"{sweep.name} ({sweep.id})", len(found) - before
        why = "; ".join(f"{count} {cause}" for cause, count in causes.most_common(3))
        if not fitting:
            misfits.append(
                f"no result of {label} fits this sweep: {why or 'it has no completed or pruned trial'}"
            )
            continue
        if causes:
            warnings.append(
                f"warm_start: {fitting} of the {fitting + causes.total()} results of {label} fit: {why}"
            )
        if changed := ", ".join(_changed_constants(spec, earlier)):
            warnings.append(f"warm_start: the results of {label} count, though it had another {changed}")
    if misfits and not found:
        raise SpecError([Mistake("warm_start", message) for message in misfits])
    return _thinned(spec, found), [*warnings, *(f"warm_start: {message}" for message in misfits)]


def _sweep(session: Session, text: str) -> SweepRow:
    """A name means its newest sweep."""
    matches = [match for match in lookup.matches(session, text) if match.kind == "sweep" and match.fits]
    if not matches or (len(matches) > 1 and matches[0].name != text):
        problem = "several sweeps' ids begin with" if matches else "no sweep has the name or id"
        raise SpecError([Mistake("warm_start", f"{problem} {text!r}: `tuner list` shows them")])
    return queries.sweep(session, matches[0].id)


def _of_study(spec: SweepSpec) -> Iterator[Result]:
    if not spec.study:
        return
    for trial in spec.study.trials:
        given: Point = {(name,): value for name, value in trial.params.items()}
        with suppress(_DoesNotFit):
            if all(metric.name in trial.metrics for metric in spec.objectives):
                yield trial.model_dump() | _parameters(spec, given, {}, spec.study.ranges)


def _result(session: Session, spec: SweepSpec, earlier: SweepSpec, space: Space, trial: TrialRow) -> Result:
    if trial.lineage or trial.forked_from:
        raise _DoesNotFit("changed their parameters during training")
    found = _parameters(spec, space.point(trial.params), _constants(earlier), trial.distributions or {})
    values = _values(session, spec, earlier, trial)
    return found | {"state": trial.state.value, "reports": trial.reports, "metrics": values}


def _parameters(spec: SweepSpec, given: Point, constants: Point, ranges: Mapping[str, Range]) -> Result:
    """An objective may ask for those that the sweep does not state."""

    def choose(leaf: Leaf) -> Any:
        if leaf.parameter.distribution == "constant" and (leaf.names in constants or leaf.names not in given):
            return (leaf.parameter.choices or [None])[0]
        if leaf.names not in given:
            raise _DoesNotFit(f"lack the parameter `{leaf.label}`")
        try:
            value = domains.checked(leaf.parameter, given[leaf.names])
        except ValueError:
            raise _DoesNotFit(f"have a value of `{leaf.label}` outside this space") from None
        if (axis := domains.axis(leaf.parameter, drawable=True)) and axis.position(value) is None:
            raise _DoesNotFit(f"have a value of `{leaf.label}` that has probability 0 here")
        return value

    params = spec.space.params(spec.space.build(choose))
    if not spec.optuna:
        return {"params": params}
    asked = spec.space.asked({names[0]: value for names, value in given.items() if len(names) == 1})
    return {"params": params | asked, "distributions": {name: ranges.get(name) for name in asked}}


def _values(session: Session, spec: SweepSpec, earlier: SweepSpec, trial: TrialRow) -> metrics.EncodedMetrics:
    """A value counts if both sweeps rank alike. Otherwise this sweep's mean does, or the last value."""
    counted = trial.other_values or {}
    if earlier.metric and trial.value is not None:
        counted = counted | metrics.encode({earlier.metric.name: trial.value})
    alike = {each.objective for each in earlier.objectives}
    values = {bound.name: trial.metrics[bound.name] for bound in spec.bounds if bound.name in trial.metrics}
    for metric in spec.objectives:
        if metric.name not in trial.metrics:
            raise _DoesNotFit(f"lack the metric `{metric.name}`")
        if metric.objective in alike and metric.name in counted:
            values[metric.name] = counted[metric.name]
        elif metric.summary == "mean":
            values[metric.name] = metrics.encode_value(_mean(session, trial, metric))
        else:
            values[metric.name] = trial.metrics[metric.name]
    return values


def _mean(session: Session, trial: TrialRow, metric: Metric) -> float:
    values = Series(metric.window)
    stored = select(ReportRow.metrics).where(ReportRow.trial_id == trial.id).order_by(ReportRow.number)
    for report in (each for each in session.scalars(stored) if metric.name in each):
        values.add(float(report[metric.name]))
    return values.summary("mean").value


def _constants(spec: SweepSpec) -> Point:
    leaves = (leaf for leaf in spec.space.leaves if leaf.parameter.distribution == "constant")
    return {leaf.names: leaf.parameter.choices for leaf in leaves}


def _changed_constants(spec: SweepSpec, earlier: SweepSpec) -> Iterator[str]:
    before = _constants(earlier)
    return (
        f"`{'.'.join(names)}`" for names, now in _constants(spec).items() if before.get(names, now) != now
    )


def _thinned(spec: SweepSpec, found: list[Result]) -> list[Result]:
    def rank(result: Mapping[str, Any]) -> tuple[bool, bool, float]:
        assert spec.metric is not None
        score = spec.metric.score(float(result["metrics"][spec.metric.name]))
        return math.isnan(score), result["state"] != State.COMPLETED, 0 if math.isnan(score) else -score

    if len(found) <= _BEST_KEPT + _OTHERS_KEPT:
        return found
    ranked = sorted(found, key=rank)
    others = ranked[_BEST_KEPT:]
    return others[:: -(-len(others) // _OTHERS_KEPT)] + ranked[:_BEST_KEPT]
