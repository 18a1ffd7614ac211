"""Stores a trial's reports, and keeps up to date the values by which it ranks."""

import math
from collections.abc import Iterable, Sequence

from sqlalchemy import delete, insert
from sqlalchemy.orm import Session

from tuner import metrics
from tuner.db.reading import queries
from tuner.db.tables import ReportRow, TrialRow
from tuner.db.writing.requests import revise
from tuner.metrics import Bound, Counted
from tuner.reporting.summaries import Summaries
from tuner.runtime.protocol import Reported, Summarized
from tuner.spec.policies import Metric
from tuner.spec.sweep import SweepSpec

_ADD_REPORTS = insert(ReportRow)


def add_reports(
    session: Session,
    trial: TrialRow,
    reports: Iterable[Reported | Summarized],
    ranked_by: Metric | None,
    others: Sequence[Metric] = (),
    bounds: Sequence[Bound] = (),
) -> None:
    """A report that is stored already is dropped: steps and set-up that run again repeat theirs."""
    rows, values, latest = [], [], dict(trial.metrics)
    for report in reports:
        if (report.index if isinstance(report, Reported) else report.reports) < trial.reports:
            continue
        if isinstance(report, Reported):
            encoded, trial.reports = metrics.encode(report.metrics), report.index + 1
            rows.append(
                {"trial_id": trial.id, "number": report.index, "step": report.step, "metrics": encoded}
            )
            latest |= encoded
        if ranked_by and (counted := _counted(report, ranked_by, trial.value)):
            _note_value(trial, counted, ranked_by)
        if isinstance(report, Reported) and report.is_intermediate:
            trial.step = max(trial.step, report.step)
        elif trial.value is not None:
            values.append(trial.value)
        for metric in others:
            if counted := _counted(report, metric, float((trial.other_values or {}).get(metric.name, "nan"))):
                trial.other_values = (trial.other_values or {}) | metrics.encode({metric.name: counted.value})
    if not rows and not values:
        return
    if rows:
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


def add_inherited_reports(
    session: Session, trial: TrialRow, spec: SweepSpec, rows: Iterable[ReportRow]
) -> None:
    """Give a fork its original's reports."""
    summaries, reports = Summaries([metric.objective for metric in spec.objectives]), []
    for row in rows:
        values = summaries.add(metrics.decode(row.metrics), row.step, is_stored=True)
        reports.append(Reported(row.number, row.step, values, counted=summaries.counted()))
    add_reports(session, trial, reports, spec.metric, spec.objectives[1:], spec.bounds)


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
    trial.attributes = None
    sweep = queries.sweep(session, trial.sweep_id)
    trial.feasible = None if sweep.spec.get("constraints") else True
    if sweep.target_reached_by == trial.number:
        sweep.target_reached_by = None
        revise(session, sweep)


def _counted(report: Reported | Summarized, metric: Metric, before: float | None) -> Counted | None:
    """The metric's new value, or None if that stays."""
    if metric.name in report.counted or isinstance(report, Summarized) or metric.name not in report.metrics:
        return report.counted.get(metric.name)
    value = report.metrics[metric.name]
    if metric.summary != "best":
        return Counted(value)
    is_better = before is None or math.isnan(before) or metric.score(value) > metric.score(before)
    return Counted(value, report.step) if is_better else None


def _note_value(trial: TrialRow, counted: Counted, metric: Metric) -> None:
    """An equal best value keeps its step, which a trial that resumes from an older checkpoint lacks."""
    if math.isnan(counted.value):
        trial.value = trial.score = trial.best_step = None
    elif counted.value != trial.value or None in (counted.best_step, trial.best_step):
        trial.value, trial.score, trial.best_step = (
            counted.value,
            metric.score(counted.value),
            counted.best_step,
        )
