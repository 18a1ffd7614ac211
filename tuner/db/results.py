"""Stores a trial's reports, and keeps up to date the values by which it ranks."""

import math
from collections.abc import Iterable, Sequence

from sqlalchemy import delete, insert
from sqlalchemy.orm import Session

from tuner import metrics
from tuner.db import queries
from tuner.db.requests import revise
from tuner.db.tables import ReportRow, TrialRow
from tuner.metrics import Bound
from tuner.runtime.protocol import Reported
from tuner.spec.policies import Metric
from tuner.spec.sweep import SweepSpec

_ADD_REPORTS = insert(ReportRow)


def add_reports(
    session: Session,
    trial: TrialRow,
    reports: Iterable[Reported],
    ranked_by: Metric | None,
    others: Sequence[Metric] = (),
    bounds: Sequence[Bound] = (),
) -> None:
    """A report that is stored already is dropped: steps and set-up that run again repeat theirs."""
    rows, values, latest = [], [], dict(trial.metrics)
    for report in reports:
        if report.index >= trial.reports:
            encoded, trial.reports = metrics.encode(report.metrics), report.index + 1
            rows.append(
                {"trial_id": trial.id, "number": report.index, "step": report.step, "metrics": encoded}
            )
            latest |= encoded
            if ranked_by and ranked_by.name in report.metrics:
                _note_value(trial, report, ranked_by)
                values.append(report.metrics[ranked_by.name])
            elif bounds and trial.value is not None:
                values.append(trial.value)
            for metric in (metric for metric in others if metric.name in report.metrics):
                _note_other_value(trial, report.metrics[metric.name], metric)
    if not rows:
        return
    session.execute(_ADD_REPORTS, rows)
    trial.metrics = latest
    if bounds:
        found = excess(latest, bounds)
        trial.feasible = None if found is None else not found
    # A trial that breaks a constraint, or may yet, does not end the search.
    if ranked_by and trial.feasible and any(map(ranked_by.reaches_target, values)):
        sweep = queries.sweep(session, trial.sweep_id)
        if sweep.target_reached_by is None:
            sweep.target_reached_by = trial.number
            revise(session, sweep)


def excess(values: metrics.EncodedMetrics, bounds: Sequence[Bound]) -> float | None:
    """By how much the values break the constraints in all. None if they break none, but lack a metric."""
    known = [bound.excess(float(values[bound.name])) for bound in bounds if bound.name in values]
    return sum(known) if any(known) or len(known) == len(bounds) else None


def missing_names(trial: TrialRow, spec: SweepSpec) -> list[str]:
    """The further objectives and the constrained metrics that the trial has not reported."""
    return [name for name in spec.metric_names[1:] if name not in trial.metrics]


def discard(session: Session, trial: TrialRow) -> None:
    """The next run may report other values, as a script can, and two runs must not be mixed."""
    session.execute(delete(ReportRow).where(ReportRow.trial_id == trial.id))
    trial.reports, trial.metrics, trial.files = 0, {}, {}
    trial.value = trial.score = trial.best_step = trial.other_values = trial.file_checksums = None
    sweep = queries.sweep(session, trial.sweep_id)
    trial.feasible = None if sweep.spec.get("constraints") else True
    if sweep.target_reached_by == trial.number:
        sweep.target_reached_by = None
        revise(session, sweep)


def _note_value(trial: TrialRow, report: Reported, metric: Metric) -> None:
    value, is_derived = report.metrics[metric.name], metric.name in report.derived
    if math.isnan(value):
        if not is_derived and metric.summary == "last":
            trial.value = trial.score = trial.best_step = None
        return
    counts_by_best = is_derived or metric.summary == "best"
    is_better = trial.score is None or metric.score(value) > trial.score
    if (value != trial.value if is_derived else is_better) or not counts_by_best:
        trial.value, trial.score = value, metric.score(value)
        trial.best_step = report.step if counts_by_best else None


def _note_other_value(trial: TrialRow, value: float, metric: Metric) -> None:
    before = float((trial.other_values or {}).get(metric.name, math.nan))
    if metric.summary == "last" or math.isnan(before) or metric.score(value) > metric.score(before):
        trial.other_values = (trial.other_values or {}) | metrics.encode({metric.name: value})
