"""How the metric depends on the parameters."""

import math
from collections.abc import Sequence
from typing import Any

from tuner.db.overview import TrialLine
from tuner.metrics import display
from tuner.states import State
from tuner_api.charts.curves import summary
from tuner_api.charts.figure import Figure, axis, empty, figure, link, safe
from tuner_api.insight import importance
from tuner_api.insight.axes import Axis, text_of
from tuner_api.insight.board import Board, finite, value_of

_NO_VALUE = "No trial has a finite value of this metric yet."
_MOST_LINES = 120
_MOST_DOTS = 400
_MOST_TICKS = 12
_ABSENT_AT = -0.09
_SHADES = 6


def against(board: Board, label: str | None, metric: str | None, log: bool) -> Figure:
    leaf = next((leaf for leaf in board.varied if leaf.label == label), None)
    if leaf is None or metric is None or not (valued := _with_value(board, metric)):
        return empty(_NO_VALUE)
    trials = board.sample(_MOST_DOTS, valued)[::-1]
    along = Axis.of(leaf, trials)
    xaxis = axis(along.label, log=along.is_log)
    if along.names:
        xaxis |= {
            "tickvals": list(range(len(along.names))),
            "ticktext": [safe(name, 16) for name in along.names],
        }
        xaxis |= {"range": [-0.5, len(along.names) - 0.5]}
    elif leaf.parameter.choices and len(leaf.parameter.choices) <= _MOST_TICKS:
        xaxis |= {"tickvals": leaf.parameter.choices, "ticktext": list(map(display, leaf.parameter.choices))}
    elif along.is_log and (present := [x for x in along.values if x]) and max(present) > 30 * min(present):
        xaxis["dtick"] = math.ceil((math.log10(max(present)) - math.log10(min(present))) / 6)
    dots = {
        "mode": "markers",
        "x": along.values,
        "y": [trial.metrics[metric] for trial in trials],
        "marker": {
            "size": [11 if trial is valued[0] else 7 for trial in trials],
            "color": ["--accent" if trial.state is State.COMPLETED else "--quiet" for trial in trials],
            "opacity": 0.65,
        },
        "hoverinfo": "text",
        "hovertext": [
            summary(t, metric, f"{leaf.label}: {text_of(value_of(t.params, leaf))}") for t in trials
        ],
        "customdata": [link(trial.id) for trial in trials],
    }
    return figure([dots], _thinned(trials, valued), xaxis=xaxis, yaxis=axis(metric, log=log))


def parallel(board: Board, metric: str | None, log: bool) -> Figure:
    """Of plain lines, since Plotly's own kind needs WebGL and `eval`, and says nothing on hover."""
    if metric is None or not (valued := _with_value(board, metric)):
        return empty(_NO_VALUE)
    trials = board.sample(_MOST_LINES, valued)
    values = [finite(trial, metric) for trial in trials]
    axes = [Axis.of(leaf, trials) for leaf in board.varied]
    axes.append(Axis(metric, values, None, log and all(value and value > 0 for value in values)))
    heights, ticks = zip(*map(_scaled, axes), strict=True)
    traces = [
        {
            "mode": "lines+markers",
            "x": list(range(len(axes))),
            "y": [column[place] for column in heights],
            "line": {"color": f"--rank-{place * _SHADES // len(trials)}", "width": 1.5 if place else 3.5},
            "marker": {"size": 5},
            "opacity": 0.75 if place else 1,
            "hoverinfo": "text",
            "hovertext": summary(trial, metric, *_params(board, trial)),
            "customdata": [link(trial.id)] * len(axes),
        }
        for place, trial in reversed(list(enumerate(trials)))
    ]
    labels = [
        {"x": x, "y": y, "text": safe(text, 18), "showarrow": False, "xanchor": "right", "xshift": -4}
        | {"font": {"size": 11}, "bgcolor": "--panel", "opacity": 0.85}
        for x, own in enumerate(ticks)
        for y, text in own
    ]
    titles = [safe(each.label, 22) + (" (log)" if each.is_log else "") for each in axes]
    return figure(
        traces,
        "Stronger lines rank higher. Drag a box over an axis to pick trials out. " + _thinned(trials, valued),
        xaxis={"tickvals": list(range(len(axes))), "ticktext": titles, "side": "top", "fixedrange": True}
        | {
            "range": [-0.45, len(axes) - 0.7],
            "gridcolor": "--quiet",
            "showline": False,
            "ticklabeloverflow": "allow",
        },
        yaxis={"visible": False, "fixedrange": True},
        annotations=labels,
        dragmode="select",
        margin={"t": 30, "l": 0, "b": 8},
        meta={"least_width": 110 * len(axes)},
    )


def importances(sweep_id: str, board: Board) -> Figure:
    if not (shares := importance.importances(sweep_id, board)):
        return empty(
            f"This needs {importance.LEAST_TRIALS} ended trials whose parameters and results differ."
        )
    places = list(range(len(shares)))
    bars = {
        "type": "bar",
        "orientation": "h",
        "y": places,
        "x": list(shares.values()),
        "text": [f"{share:.0%}" for share in shares.values()],
        "textposition": "outside",
        "cliponaxis": False,
        "width": min(0.7, 0.18 * len(places)),
        "marker": {"color": "--accent"},
        "hoverinfo": "skip",
    }
    names = {
        "tickvals": places,
        "ticktext": [safe(name, 24) for name in shares],
        "showgrid": False,
        "ticklabelstandoff": 6,
    }
    return figure(
        [bars],
        "Optuna's PED-ANOVA: how much each sets the best trials apart.",
        xaxis={"tickformat": ".0%", "fixedrange": True, "range": [0, 1.15 * max(shares.values())]},
        yaxis=names | {"range": [len(places) - 0.5, -0.5], "fixedrange": True},
    )


def _with_value(board: Board, metric: str) -> list[TrialLine]:
    return [trial for trial in board.ranked if finite(trial, metric) is not None]


def _params(board: Board, trial: TrialLine) -> list[str]:
    return [
        f"{leaf.label}: {text}" for leaf in board.varied if (text := text_of(value_of(trial.params, leaf)))
    ]


def _thinned(shown: Sequence[Any], all_: Sequence[Any]) -> str:
    note = f"Shown are {len(shown)} of {len(all_):,}: the best, and a spread of the rest."
    return note if len(shown) < len(all_) else ""


def _scaled(along: Axis) -> tuple[list[float], list[tuple[float, str]]]:
    """Each trial's height, from 0 to 1, and the axis's labels."""
    present = sorted({value for value in along.values if value is not None})
    # Halved, so that no difference of two finite numbers overflows.
    spot = math.log if along.is_log else (lambda value: value / 2)
    low, high = (spot(present[0]), spot(present[-1])) if present else (0, 0)

    def height(value: float | None) -> float:
        return _ABSENT_AT if value is None else (spot(value) - low) / (high - low) if high > low else 0.5

    if along.names:
        ticks = [(height(v), along.names[int(v)]) for v in present[:: -(-len(present) // _MOST_TICKS) or 1]]
    elif len(present) <= 4 or all(isinstance(value, int) for value in present):
        ticks = [(height(value), display(value)) for value in present[:: -(-len(present) // 8) or 1]]
    else:
        spots = [(part / 4, low + (high - low) / 4 * part) for part in range(5)]
        ticks = [(y, f"{math.exp(at) if along.is_log else 2 * at:.3g}") for y, at in spots]
    return list(map(height, along.values)), ticks + [(_ABSENT_AT, "absent")] * (None in along.values)
