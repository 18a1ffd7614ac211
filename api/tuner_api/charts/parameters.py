"""Charts of how the metric depends on the parameters."""

import math
from collections.abc import Sequence
from typing import Any

from tuner.db.overview import TrialSummary
from tuner.states import State
from tuner_api.charts.curves import summary
from tuner_api.charts.figure import Figure, axis, empty, figure, labels, left_out, link, sentences
from tuner_api.insight import importance
from tuner_api.insight.axes import Axis, full_text_of, text_of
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
            "ticktext": labels(scale.names, 16),
        }
        xaxis |= {"range": [-0.5, len(scale.names) - 0.5]}
    elif leaf.parameter.choices and len(leaf.parameter.choices) <= _MAX_TICKS:
        xaxis |= {
            "tickvals": leaf.parameter.choices,
            "ticktext": list(map(full_text_of, leaf.parameter.choices)),
        }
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
    absent = scale.values.count(None)
    note = sentences(
        _sampling_note(trials, with_value),
        _left_out(leaderboard, metric, log),
        f"The parameter is absent from {absent} of the trials." if absent else "",
    )
    return figure([dots], note, xaxis=xaxis, yaxis=axis(metric, log=log))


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
    annotations = [
        {"x": x, "y": y, "text": text, "showarrow": False, "xanchor": "right", "xshift": -4}
        | {"font": {"size": 11}, "bgcolor": "--panel", "opacity": 0.85}
        for x, own in enumerate(ticks)
        for (y, _), text in zip(own, labels([name for _, name in own], 18), strict=True)
    ]
    names = labels([each.label for each in axes], 22)
    titles = [name + " (log)" * each.is_log for name, each in zip(names, axes, strict=True)]
    return figure(
        traces,
        sentences(
            "Stronger lines rank higher. Drag a box over an axis to highlight trials.",
            _sampling_note(trials, with_value),
            _left_out(leaderboard, metric, log=False),
            "The metric's scale is linear, because it has values at 0 or below."
            * (log and not axes[-1].is_log),
        ),
        xaxis={"tickvals": list(range(len(axes))), "ticktext": titles, "side": "top", "fixedrange": True}
        | {
            "range": [-0.45, len(axes) - 0.7],
            "gridcolor": "--quiet",
            "showline": False,
            "ticklabeloverflow": "allow",
        },
        yaxis={"visible": False, "fixedrange": True},
        annotations=annotations,
        dragmode="select",
        margin={"t": 30, "l": 0, "b": 8},
        meta={"min_width": 110 * len(axes)},
    )


def importances(sweep_id: str, leaderboard: Leaderboard, metric: str | None) -> Figure:
    if metric is None or (found := importance.of(sweep_id, leaderboard, metric)) is None:
        return empty(f"This needs {importance.MIN_TRIALS} ended trials whose results differ.")
    explained = f"The parameters explain {found.explained:.0%} of the variance in {found.trials:,} trials"
    if not (shares := found.shares):
        return empty(f"{explained}, which is too little to rank them.")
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
        "ticktext": labels(list(shares), 24),
        "showgrid": False,
        "ticklabelstandoff": 6,
    }
    return figure(
        [bars],
        sentences(
            f"{explained}. Each bar is one parameter's part in that.", _left_out(leaderboard, metric, False)
        ),
        xaxis={"tickformat": ".0%", "fixedrange": True, "range": [0, 1.15 * max(shares.values())]},
        yaxis=names | {"range": [len(indexes) - 0.5, -0.5], "fixedrange": True},
    )


def _with_value(leaderboard: Leaderboard, metric: str) -> list[TrialSummary]:
    return [trial for trial in leaderboard.ranked if finite(trial, metric) is not None]


def _left_out(leaderboard: Leaderboard, metric: str, log: bool) -> str:
    return left_out((t.metrics[metric] for t in leaderboard.trials if metric in t.metrics), log, "trial")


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
        shown = present[:: -(-len(present) // 8) or 1]
        ticks = list(zip(map(height, shown), _distinct_texts(shown), strict=True))
    else:
        positions = (low + (high - low) / 4 * part for part in range(5))
        texts = _distinct_texts([math.exp(at) if scale.is_log else 2 * at for at in positions])
        ticks = [(part / 4, text) for part, text in enumerate(texts)]
    return list(map(height, scale.values)), ticks + [(_ABSENT_AT, "absent")] * (None in scale.values)


def _distinct_texts(values: Sequence[float]) -> list[str]:
    """Round the numbers as far as they still differ."""
    for digits in range(3, 18):
        texts = [str(value) if isinstance(value, int) else f"{value:.{digits}g}" for value in values]
        if len(set(texts)) == len(texts):
            break
    return texts
