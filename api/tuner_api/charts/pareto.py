"""The chart of the first objective against another, with the Pareto front."""

from typing import Any

from tuner.db import ranking
from tuner.db.overview import TrialSummary
from tuner_api.charts.curves import summary
from tuner_api.charts.figure import Figure, axis, empty, figure, link, sentences
from tuner_api.insight.leaderboard import Leaderboard, finite

_MAX_DOTS = 400


def against(leaderboard: Leaderboard, other: str | None) -> Figure:
    spec = leaderboard.spec
    names = [metric.name for metric in spec.objectives]
    if other is None or other not in names[1:]:
        return empty("This needs several `metrics`.")
    trials = [
        t
        for t in leaderboard.ranked
        if ranking.is_result(t) and None not in (finite(t, names[0]), finite(t, other))
    ]
    if not trials:
        return empty("No trial has completed with both values yet.")

    def dots(shown: list[TrialSummary], **marker: Any) -> dict[str, Any]:
        return {
            "mode": "markers",
            "x": [trial.metrics[other] for trial in shown],
            "y": [trial.metrics[names[0]] for trial in shown],
            "marker": marker,
            "hoverinfo": "text",
            "hovertext": [summary(trial, names[0], f"{other}: {trial.metrics[other]}") for trial in shown],
            "customdata": [link(trial.id) for trial in shown],
        }

    front = sorted((t for t in trials if t.id in leaderboard.front), key=lambda t: finite(t, other) or 0)
    rest = leaderboard.sample(_MAX_DOTS, [trial for trial in trials if trial.id not in leaderboard.front])
    line = {"mode": "lines+markers", "line": {"color": "--accent", "width": 1, "dash": "dot"}}
    traces = [
        dots(
            rest,
            size=7,
            color="--quiet",
            opacity=0.65,
            symbol=["circle" if t.feasible else "x" for t in rest],
        ),
        dots(front, size=10, color="--accent") | (line if len(names) == 2 and spec.repeats == 1 else {}),
    ]
    note = sentences(
        "The large dots are the Pareto front.", "Crosses break a constraint." * bool(spec.bounds)
    )
    return figure(traces, note, xaxis=axis(other), yaxis=axis(names[0]))
