"""Charts of how the metric depends on the parameters."""

import math
from collections.abc import Sequence
from typing import Any

from tuner.db.overview import TrialSummary
from tuner.metrics import display
from tuner.states import State
from tuner_api.charts.curves import summary
from tuner_api.charts.figure import Figure, axis, empty, escape, figure, link
from tuner_api.insight import importance
from tuner_api.insight.axes import Axis, text_of
from tuner_api.insight.leaderboard import Leaderboard, finite, value_of

_NO_VALUE = "No trial has a finite value of this metric yet."
_MAX_LINES = 120
_MAX_DOTS = 400
_MAX_TICKS = 12
_ABSENT_AT = -0.09
_SHADES = 6


def against(leaderboard: Leaderboard, label: str | None, metric: str | None, log: bool) -> Figure:
    leaf = next((leaf for leaf in leaderboard.varied if leaf.label == label), None)
    if leaf is None or metric is None or not (with_value := _with_value(leaderboard, metric)):
        return empty(_NO_VALUE)
    trials = leaderboard.sample(_MAX_DOTS, with_value)[::-1]
    scale = Axis.of(leaf, trials)
    xaxis = axis(scale.label, log=scale.is_log)
    if scale.names:
        xaxis |= {
            "tickvals": list(range(len(scale.names))),
            "ticktext": [escape(name, 16) for name in scale.names],
        }
        xaxis |= {"range": [-0.5, len(scale.names) - 0.5]}
    elif leaf.parameter.choices and len(leaf.parameter.choices) <= _MAX_TICKS:
        xaxis |= {"tickvals": leaf.parameter.choices, "ticktext": list(map(display, leaf.parameter.choices))}
    elif scale.is_log and (present := [x for x in scale.values if x]) and max(present) > 30 * min(present):
        xaxis["dtick"] = math.ceil((math.log10(max(present)) - math.log10(min(present))) / 6)
    dots = {
        "mode": "markers",
        "x": scale.values,
        "y": [trial.metrics[metric] for trial in trials],
        "marker": {
            "size": [11 if trial is with_value[0] else 7 for trial in trials],
            "color": ["--accent" if trial.state is State.COMPLETED else "--quiet" for trial in trials],
            "opacity": 0.65,
        },
        "hoverinfo": "text",
        "hovertext": [
            summary(t, metric, f"{leaf.label}: {text_of(value_of(t.params, leaf))}") for t in trials
        ],
        "customdata": [link(trial.id) for trial in trials],
    }
    return figure([dots], _sampling_note(trials, with_value), xaxis=xaxis, yaxis=axis(metric, log=log))


def parallel(leaderboard: Leaderboard, metric: str | None, log: bool) -> Figure:
    """Draw parallel coordinates as ordinary lines.

    Plotly's `parcoords` needs WebGL and `eval`, and has no tooltips.
    """
    if metric is None or not (with_value := _with_value(leaderboard, metric)):
        return empty(_NO_VALUE)
    trials = leaderboard.sample(_MAX_LINES, with_value)
    values = [finite(trial, metric) for trial in trials]
    axes = [Axis.of(leaf, trials) for leaf in leaderboard.varied]
    axes.append(Axis(metric, values, None, log and all(value and value > 0 for value in values)))
    heights, ticks = zip(*map(_scaled, axes), strict=True)
    traces = [
        {
            "mode": "lines+markers",
            "x": list(range(len(axes))),
            "y": [column[index] for column in heights],
            "line": {"color": f"--rank-{index * _SHADES // len(trials)}", "width": 1.5 if index else 3.5},
            "marker": {"size": 5},
            "opacity": 0.75 if index else 1,
            "hoverinfo": "text",
            "hovertext": summary(trial, metric, *_params(leaderboard, trial)),
            "customdata": [link(trial.id)] * len(axes),
        }
        for index, trial in reversed(list(enumerate(trials)))
    ]
    labels = [
        {"x": x, "y": y, "text": escape(text, 18), "showarrow": False, "xanchor": "right", "xshift": -4}
        | {"font": {"size": 11}, "bgcolor": "--panel", "opacity": 0.85}
        for x, own in enumerate(ticks)
        for y, text in own
    ]
    titles = [escape(each.label, 22) + (" (log)" if each.is_log else "") for each in axes]
    return figure(
        traces,
        "Stronger lines rank higher. Drag a box over an axis to highlight trials. "
        + _sampling_note(trials, with_value),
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
        meta={"min_width": 110 * len(axes)},
    )


def importances(sweep_id: str, leaderboard: Leaderboard) -> Figure:
    if not (shares := importance.importances(sweep_id, leaderboard)):
        return empty(f"This needs {importance.MIN_TRIALS} ended trials whose parameters and results differ.")
    indexes = list(range(len(shares)))
    bars = {
        "type": "bar",
        "orientation": "h",
        "y": indexes,
        "x": list(shares.values()),
        "text": [f"{share:.0%}" for share in shares.values()],
        "textposition": "outside",
        "cliponaxis": False,
        "width": min(0.7, 0.18 * len(indexes)),
        "marker": {"color": "--accent"},
        "hoverinfo": "skip",
    }
    names = {
        "tickvals": indexes,
        "ticktext": [escape(name, 24) for name in shares],
        "showgrid": False,
        "ticklabelstandoff": 6,
    }
    return figure(
        [bars],
        "Optuna's PED-ANOVA: how much each parameter distinguishes the best trials.",
        xaxis={"tickformat": ".0%", "fixedrange": True, "range": [0, 1.15 * max(shares.values())]},
        yaxis=names | {"range": [len(indexes) - 0.5, -0.5], "fixedrange": True},
    )


def _with_value(leaderboard: Leaderboard, metric: str) -> list[TrialSummary]:
    return [trial for trial in leaderboard.ranked if finite(trial, metric) is not None]


def _params(leaderboard: Leaderboard, trial: TrialSummary) -> list[str]:
    return [
        f"{leaf.label}: {text}"
        for leaf in leaderboard.varied
        if (text := text_of(value_of(trial.params, leaf)))
    ]


def _sampling_note(shown: Sequence[Any], all_: Sequence[Any]) -> str:
    note = f"Showing {len(shown)} of {len(all_):,} trials: the best, and a sample of the rest."
    return note if len(shown) < len(all_) else ""


def _scaled(scale: Axis) -> tuple[list[float], list[tuple[float, str]]]:
    """Return each trial's position on the axis, from 0 to 1, and the axis's tick labels."""
    present = sorted({value for value in scale.values if value is not None})
    # Linear values are halved, so that the difference of two finite numbers cannot overflow.
    transform = math.log if scale.is_log else (lambda value: value / 2)
    low, high = (transform(present[0]), transform(present[-1])) if present else (0, 0)

    def height(value: float | None) -> float:
        return _ABSENT_AT if value is None else (transform(value) - low) / (high - low) if high > low else 0.5

    if scale.names:
        ticks = [(height(v), scale.names[int(v)]) for v in present[:: -(-len(present) // _MAX_TICKS) or 1]]
    elif len(present) <= 4 or all(isinstance(value, int) for value in present):
        ticks = [(height(value), display(value)) for value in present[:: -(-len(present) // 8) or 1]]
    else:
        positions = [(part / 4, low + (high - low) / 4 * part) for part in range(5)]
        ticks = [(y, f"{math.exp(at) if scale.is_log else 2 * at:.3g}") for y, at in positions]
    return list(map(height, scale.values)), ticks + [(_ABSENT_AT, "absent")] * (None in scale.values)
