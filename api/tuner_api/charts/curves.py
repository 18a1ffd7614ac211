"""Charts of metrics over steps and over time."""

import math
from collections.abc import Sequence
from typing import Any

from sqlalchemy.orm import Session

from tuner.db import ranking
from tuner.db.overview import TrialSummary
from tuner.db.tables import EventRow, TrialRow
from tuner.states import State
from tuner_api.charts.figure import (
    Figure,
    axis,
    colour,
    empty,
    escape,
    figure,
    left_out,
    link,
    sentences,
    timestamp,
    tooltip,
)
from tuner_api.insight import series
from tuner_api.insight.leaderboard import Leaderboard, finite

NO_REPORT = "No trial has reported yet."

_MAX_CURVES = 30
_MAX_DOTS = 300
_EVENT_SYMBOLS = {
    "resized": "diamond",
    "paused": "square",
    "interrupted": "x",
    "retried": "x",
    "inherited": "star",
    "batch_grown": "triangle-up",
}


def learning(session: Session, leaderboard: Leaderboard, metric: str | None, log: bool) -> Figure:
    trials = [trial for trial in leaderboard.ranked if metric in trial.metrics]
    if metric is None or not trials:
        return empty(NO_REPORT)
    shown, traces = leaderboard.sample(_MAX_CURVES, trials), []
    x_unit = _x_unit(shown)
    for trial in reversed(shown):  # the best is drawn last, on top
        is_best, ended_early = (
            trial is trials[0],
            trial.state in (State.PRUNED, State.FAILED, State.CANCELLED),
        )
        trace = _curve(session, trial, metric, x_unit)
        trace["line"]["width"] = 3.5 if is_best else 1.5
        traces.append(trace | {"opacity": 0.45 if ended_early and not is_best else 1})
    note = "The thick line is the best trial. Faint lines are trials that ended early."
    if len(shown) < len(trials):
        note += f" Showing {len(shown)} of {len(trials):,} trials: the best, the running, and a sample."
    return figure(
        traces, sentences(note, _gaps(traces, log)), xaxis=axis(x_unit), yaxis=axis(metric, log=log)
    )


def compared(session: Session, trials: Sequence[TrialRow], metric: str | None, log: bool) -> Figure:
    if metric is None:
        return empty(NO_REPORT)
    x_unit = _x_unit(trials)
    traces = [_curve(session, trial, metric, x_unit, place) for place, trial in enumerate(trials)]
    return figure(
        traces, _gaps(traces, log), xaxis=axis(x_unit), yaxis=axis(metric, log=log), showlegend=True
    )


def of_trial(session: Session, trial: TrialRow, events: Sequence[EventRow], metric: str, log: bool) -> Figure:
    if metric not in trial.metrics:
        return empty("The trial has not reported this metric.")
    x_unit = _x_unit([trial])
    curve = _curve(session, trial, metric, x_unit)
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
        [curve | {"customdata": None}, marks],
        _gaps([curve], log),
        xaxis=axis(x_unit),
        yaxis=axis(metric, log=log),
        yaxis2={"overlaying": "y", "visible": False, "range": [0, 1], "fixedrange": True},
        shapes=vertical_lines,
    )


def best_so_far(leaderboard: Leaderboard, log: bool) -> Figure:
    if (metric := leaderboard.spec.metric) is None:
        return empty("The sweep has no `metric` to rank its trials by.")
    ended = [(t.ended_at, t) for t in leaderboard.trials if t.ended_at and finite(t, metric.name) is not None]
    if not ended:
        return empty("No trial has ended with a finite value yet.")
    ended.sort(key=lambda pair: pair[0])
    improvements: list[TrialSummary] = []
    for _, trial in ended:
        is_better = not improvements or (trial.score or 0) > (improvements[-1].score or 0)
        if ranking.is_result(trial) and trial.feasible and is_better:
            improvements.append(trial)

    def dots(trials: Sequence[TrialSummary]) -> dict[str, Any]:
        return {
            "mode": "markers",
            "x": [t.ended_at and timestamp(t.ended_at) for t in trials],
            "y": [t.metrics[metric.name] for t in trials],
            "hoverinfo": "text",
            "hovertext": [summary(trial, metric.name) for trial in trials],
            "customdata": [link(trial.id) for trial in trials],
        }

    others, line = [trial for _, trial in ended][:: -(-len(ended) // _MAX_DOTS)], dots(improvements)
    shades = ["--accent" if trial.state is State.COMPLETED else "--quiet" for trial in others]
    traces = [
        dots(others) | {"marker": {"size": 6, "opacity": 0.45, "color": shades}},
        {"mode": "lines", "hoverinfo": "skip", "line": {"shape": "hv", "color": "--accent", "width": 2}}
        | {"x": [*line["x"], timestamp(ended[-1][0])], "y": [*line["y"], *line["y"][-1:]]},
        line | {"marker": {"size": 9, "color": "--accent"}},
    ]
    values = (t.metrics[metric.name] for t in leaderboard.trials if t.ended_at and metric.name in t.metrics)
    note = f"Each trial's {metric.summary} value, when it ended. Grey trials did not complete."
    note = sentences(note, left_out(values, log, "trial"))
    return figure(traces, note, xaxis={"type": "date"}, yaxis=axis(metric.name, log=log))


def summary(trial: TrialSummary, metric: str, *more: str) -> str:
    return tooltip(f"trial {trial.number}, {trial.state}", f"{metric}: {trial.metrics[metric]}", *more)


def _gaps(curves: Sequence[dict[str, Any]], log: bool) -> str:
    return left_out((value for curve in curves for value in curve["y"]), log, "point")


def _x_unit(trials: Sequence[TrialSummary | TrialRow]) -> str:
    """Plot by report number if no trial has steps.

    Scripts and plain functions report everything at step 0.
    """
    return "step" if any(trial.step for trial in trials) else "report"


def _curve(
    session: Session, trial: TrialSummary | TrialRow, metric: str, x_unit: str, shade: int | None = None
) -> dict[str, Any]:
    points = series.curve(session, trial.id, trial.reports, metric)
    return {
        "mode": "lines+markers" if len(points) <= 30 else "lines",
        "name": escape(f"trial {trial.number}"),
        "x": [point.step if x_unit == "step" else point.place + 1 for point in points],
        "y": [point.value if math.isfinite(point.value) else None for point in points],
        "line": {"color": colour(trial.number if shade is None else shade)},
        "marker": {"size": 5},
        "customdata": [link(trial.id)] * len(points),
        "hovertemplate": f"<b>trial {trial.number}</b><br>%{{y:.8~g}} at {x_unit} %{{x:,}}<extra></extra>",
    }
