"""Charts of metrics over steps and over time."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy.orm import Session

from tuner.db.reading import overview
from tuner.db.reading.overview import TrialSummary
from tuner.db.reading.ranking import Configuration, Ranked
from tuner.db.tables import EventRow, TrialRow
from tuner.states import State
from tuner_api.charts.figure import (
    NOT_FINITE,
    NOT_POSITIVE,
    NOT_REPORTED,
    Figure,
    axis,
    colour,
    empty,
    figure,
    labels,
    left_out,
    link,
    sentences,
    timestamp,
    tooltip,
    undrawable,
)
from tuner_api.insight import series
from tuner_api.insight.leaderboard import Leaderboard, finite

NO_REPORT = "No trial has reported yet."
CROSSES = "Crosses break a constraint."

_MAX_CURVES = 30
_MAX_DOTS = 300
_EVENT_SYMBOLS = {
    "resized": "diamond",
    "paused": "square",
    "interrupted": "x",
    "retried": "x",
    "restarted": "x",
    "inherited": "star",
    "batch_grown": "triangle-up",
}


def learning(session: Session, leaderboard: Leaderboard, metric: str | None, log: bool) -> Figure:
    trials = [trial for trial in leaderboard.ranked if metric in trial.metrics]
    if metric is None or not trials:
        return empty(NO_REPORT)
    shown, traces = leaderboard.sample(_MAX_CURVES, trials), []
    x_unit = _x_unit(shown)
    curves = [series.curve(session, trial.id, trial.reports, metric) for trial in shown]
    for trial, curve in zip(shown[::-1], curves[::-1], strict=True):  # the best is drawn last, on top
        is_best, ended_early = (
            trial is trials[0],
            trial.state in (State.PRUNED, State.FAILED, State.CANCELLED),
        )
        trace = _trace(trial, curve, x_unit, trial.number)
        trace["line"]["width"] = 3.5 if is_best else 1.5
        traces.append(trace | {"opacity": 0.45 if ended_early and not is_best else 1})
    note = "The thick line ranks highest. Faint lines are trials that ended early."
    if len(shown) < len(trials):
        note += f" Showing {len(shown)} of {len(trials):,} trials: the best, the running, and a sample."
    gaps = left_out(trial={NOT_REPORTED: len(leaderboard.trials) - len(trials)}, point=_gaps(curves, log))
    return figure(traces, sentences(note, gaps), xaxis=axis(x_unit), yaxis=axis(metric, log=log))


def compared(session: Session, trials: Sequence[TrialRow], metric: str, log: bool) -> Figure:
    """A trial's colour is that of its column in the table."""
    names = overview.distinct_names(overview.sweeps_by_id(session, {trial.sweep_id for trial in trials}))
    sweeps = dict(zip(names, labels(list(names.values()), 30), strict=True))
    shown = [trial for trial in trials if metric in trial.metrics]
    curves = [series.curve(session, trial.id, trial.reports, metric) for trial in shown]
    # A script's whole curve would be at step 0 of the others.
    x_unit = _x_unit([trial for trial in shown if trial.reports > 1 and not trial.step] or shown)
    traces = [
        _trace(trial, curve, x_unit, trials.index(trial), f" of {sweeps[trial.sweep_id]}" * (len(sweeps) > 1))
        for trial, curve in zip(shown, curves, strict=True)
    ]
    note = left_out(trial={NOT_REPORTED: len(trials) - len(shown)}, point=_gaps(curves, log))
    return figure(traces, note, xaxis=axis(x_unit), yaxis=axis(metric, log=log), showlegend=True)


def of_trial(session: Session, trial: TrialRow, events: Sequence[EventRow], metric: str, log: bool) -> Figure:
    if metric not in trial.metrics:
        return empty("The trial has not reported this metric.")
    x_unit = _x_unit([trial])
    curve = series.curve(session, trial.id, trial.reports, metric)
    marked = [event for event in events if event.type in _EVENT_SYMBOLS and x_unit == "step"]
    colours = ["--resize" if event.type == "resized" else "--quiet" for event in marked]
    marks = {
        "mode": "markers",
        "x": [event.step for event in marked],
        "y": [1] * len(marked),
        "yaxis": "y2",
        "cliponaxis": False,
        "marker": {"size": 10, "color": colours, "symbol": [_EVENT_SYMBOLS[event.type] for event in marked]},
        "hoverinfo": "text",
        "hovertext": [
            tooltip(f"{event.type.replace('_', ' ')} at step {event.step}", event.reason) for event in marked
        ],
    }
    vertical_lines = [
        {"type": "line", "x0": e.step, "x1": e.step, "yref": "paper", "y0": 0, "y1": 1}
        | {"line": {"color": shade, "width": 1, "dash": "dot"}}
        for e, shade in zip(marked, colours, strict=True)
    ]
    return figure(
        [_trace(trial, curve, x_unit, trial.number) | {"customdata": None}, marks],
        left_out(point=_gaps([curve], log)),
        xaxis=axis(x_unit),
        yaxis=axis(metric, log=log),
        yaxis2={"overlaying": "y", "visible": False, "range": [0, 1], "fixedrange": True},
        shapes=vertical_lines,
    )


def best_so_far(leaderboard: Leaderboard, log: bool) -> Figure:
    if (metric := leaderboard.spec.metric) is None:
        return empty("The sweep has no `metric` to rank its trials by.")
    trials = {t.id: t for t in leaderboard.trials if t.ended_at}
    times = {t.id: timestamp(t.ended_at) for t in trials.values() if t.ended_at}
    causes = undrawable((trial.metrics.get(metric.name) for trial in trials.values()), log)
    ended = sorted(
        (t for t in trials.values() if finite(t, metric.name) is not None), key=lambda t: times[t.id]
    )
    if not ended:
        return empty(sentences("No trial has ended with a finite value.", left_out(trial=causes)))
    shown, steps = ended[:: -(-len(ended) // _MAX_DOTS)], _improvements(leaderboard.configurations, times)
    dots = {
        "mode": "markers",
        "x": [times[trial.id] for trial in shown],
        "y": [trial.metrics[metric.name] for trial in shown],
        "marker": {"size": 6, "opacity": 0.45} | markers(shown),
        "hoverinfo": "text",
        "hovertext": [summary(trial, metric.name) for trial in shown],
        "customdata": [link(trial.id) for trial in shown],
    }
    x, y = [time for time, _ in steps], [each.mean for _, each in steps]
    line = {"mode": "lines", "hoverinfo": "skip", "line": {"shape": "hv", "color": "--accent", "width": 2}}
    best = {
        "mode": "markers",
        "x": x,
        "y": y,
        "marker": {"size": 9, "color": "--accent"},
        "hoverinfo": "text",
        "hovertext": [summary_of_means(each, {metric.name: each.mean}) for _, each in steps],
        "customdata": [link(each.counted[0].id) for _, each in steps],
    }
    note = sentences(
        "Each trial's value, when it ended. Grey trials did not complete.",
        "The line is the best configuration's mean." * (leaderboard.spec.repeats > 1),
        CROSSES * bool(leaderboard.spec.bounds),
        f"Showing {len(shown)} of {len(ended):,} trials, and every improvement." * (len(shown) < len(ended)),
        left_out(trial=causes),
    )
    traces: list[dict[str, Any]] = [dots, line | {"x": [*x, max(times.values())], "y": [*y, *y[-1:]]}, best]
    return figure(traces, note, xaxis={"type": "date"}, yaxis=axis(metric.name, log=log))


def _improvements(
    ranked: Sequence[Configuration], times: Mapping[str, int]
) -> list[tuple[int, Configuration]]:
    """Each configuration that was the best when its last trial ended, with that time."""
    ended = [
        (max(times.get(trial.id, 0) for trial in each.trials), each)
        for each in ranked
        if each.has_ended and each.feasible and each.results and math.isfinite(each.order[-1])
    ]
    steps: list[tuple[int, Configuration]] = []
    for time, each in sorted(ended, key=lambda pair: pair[0]):
        if time and (not steps or each.order < steps[-1][1].order):
            steps.append((time, each))
    return steps


def markers(trials: Sequence[Ranked]) -> dict[str, Any]:
    return {
        "color": ["--accent" if trial.state is State.COMPLETED else "--quiet" for trial in trials],
        "symbol": ["x" if trial.feasible is False else "circle" for trial in trials],
    }


def summary(trial: TrialSummary, metric: str, *more: str) -> str:
    return tooltip(_title(trial), f"{metric}: {trial.metrics[metric]}", *more)


def summary_of_means(configuration: Configuration, means: Mapping[str, float | None]) -> str:
    first, last = configuration.trials[0], configuration.trials[-1]
    lines = [f"{name}: {mean}" for name, mean in means.items()]
    if configuration.repeats == 1:
        return tooltip(_title(first), *lines)
    count = f"the mean of {configuration.results} of {configuration.repeats} repeats"
    return tooltip(f"trials {first.number} to {last.number}", count, *lines)


def _title(trial: Ranked) -> str:
    return f"trial {trial.number}, {trial.state}" + ", not feasible" * (trial.feasible is False)


def _gaps(curves: Sequence[series.Curve], log: bool) -> dict[str, int]:
    return {
        NOT_FINITE: sum(curve.not_finite for curve in curves),
        NOT_POSITIVE: sum(curve.not_positive for curve in curves if log),
    }


def _x_unit(trials: Sequence[TrialSummary | TrialRow]) -> str:
    """Plot by report number if no trial has steps.

    Scripts and plain functions report everything at step 0.
    """
    return "step" if any(trial.step for trial in trials) else "report"


def _trace(
    trial: TrialSummary | TrialRow, curve: series.Curve, x_unit: str, shade: int, of_sweep: str = ""
) -> dict[str, Any]:
    points = curve.points
    return {
        "mode": "lines+markers" if len(points) <= 30 else "lines",
        "name": f"trial {trial.number}{of_sweep}",
        "x": [point.step if x_unit == "step" else point.place + 1 for point in points],
        "y": [point.value if math.isfinite(point.value) else None for point in points],
        "line": {"color": colour(shade)},
        "marker": {"size": 5},
        "customdata": [link(trial.id)] * len(points),
        "hovertemplate": f"<b>%{{fullData.name}}</b><br>%{{y:.8~g}} at {x_unit} %{{x:,}}<extra></extra>",
    }
