"""Charts of how the metric depends on the parameters."""

from collections.abc import Sequence
from typing import Any

from tuner.db.reading.overview import TrialSummary
from tuner_api.charts import scales
from tuner_api.charts.curves import CROSSES, markers, summary
from tuner_api.charts.figure import Figure, axis, empty, figure, labels, left_out, link, sentences, undrawable
from tuner_api.insight.axes import Axis, full_text_of
from tuner_api.insight.leaderboard import ABSENT, Leaderboard, finite, value_of

_MAX_LINES = 120
_MAX_DOTS = 400
_SHADES = 6


def against(leaderboard: Leaderboard, label: str | None, metric: str | None, log: bool) -> Figure:
    leaf = next((leaf for leaf in leaderboard.varied if leaf.label == label), None)
    if leaf is None or metric is None or not (with_value := _with_value(leaderboard, metric)):
        return _no_value(leaderboard, metric)
    with_both = [trial for trial in with_value if value_of(trial.params, leaf) is not ABSENT]
    trials = leaderboard.sample(_MAX_DOTS, with_both)[::-1]
    scale = Axis.of(leaf, trials)
    xaxis, count = axis(scale.label, log=scale.is_log), len(scale.names or ())
    if scale.names:
        xaxis |= {"tickvals": list(range(count)), "ticktext": labels(scale.names, 20)}
        # Plotly would hide a label that passes the chart's edge, and not make room for it.
        xaxis |= {"range": [-0.5, count - 0.5], "ticklabeloverflow": "allow", "autotickangles": [0, -45, -90]}
    dots = {
        "mode": "markers",
        "x": scale.values,
        "y": [trial.metrics[metric] for trial in trials],
        "marker": {
            "size": [11 if trial is with_value[0] else 7 for trial in trials],
            "opacity": 0.65,
        }
        | markers(trials),
        "hoverinfo": "text",
        "hovertext": [
            summary(t, metric, f"{leaf.label}: {full_text_of(value_of(t.params, leaf))}") for t in trials
        ],
        "customdata": [link(trial.id) for trial in trials],
    }
    causes = undrawable(leaderboard.values(metric), log)
    note = sentences(
        CROSSES * bool(leaderboard.spec.bounds),
        _sampling_note(trials, with_both),
        left_out(trial=causes | {"without this parameter": len(with_value) - len(with_both)}),
    )
    meta = {"min_width": scales.pixels_for(count)}
    return figure([dots] if trials else [], note, xaxis=xaxis, yaxis=axis(metric, log=log), meta=meta)


def parallel(leaderboard: Leaderboard, metric: str | None, log: bool) -> Figure:
    """Draw parallel coordinates as ordinary lines.

    Plotly's `parcoords` needs WebGL and `eval`, and has no tooltips.
    """
    if metric is None or not (with_value := _with_value(leaderboard, metric)):
        return _no_value(leaderboard, metric)
    trials = leaderboard.sample(_MAX_LINES, with_value)
    values = [finite(trial, metric) for trial in trials]
    axes = [Axis.of(leaf, trials) for leaf in leaderboard.varied]
    axes.append(Axis(metric, values, None, log and all(value and value > 0 for value in values)))
    scaled, titles = list(map(scales.Scale.of, axes)), scales.titles(axes)
    *columns, width = scales.columns(scaled, titles)
    traces = [
        {
            "mode": "lines+markers",
            "x": columns,
            "y": [scale.heights[index] for scale in scaled],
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
        | {"font": scales.FONT, "bgcolor": "--panel", "opacity": 0.85}
        for x, scale in zip(columns, scaled, strict=True)
        for y, text in scale.ticks
    ]
    height = max(360, scales.pixels_for(max(len(scale.ticks) for scale in scaled) * 6 // 5))
    return figure(
        traces,
        sentences(
            "Stronger lines rank higher. Drag a box over an axis to highlight trials.",
            _sampling_note(trials, with_value),
            left_out(trial=undrawable(leaderboard.values(metric))),
            "The metric's scale is linear, because it has values at 0 or below."
            * (log and not axes[-1].is_log),
        ),
        xaxis={"tickvals": columns, "ticktext": titles, "side": "top", "fixedrange": True}
        | {
            "range": [0, width],
            "tickfont": scales.FONT,
            "tickangle": 0,
            "gridcolor": "--quiet",
            "showline": False,
            "ticklabeloverflow": "allow",
        },
        yaxis={"visible": False, "fixedrange": True},
        annotations=annotations,
        dragmode="select",
        margin={"t": 30, "l": 0, "r": 0, "b": 8},
        meta={"min_width": width, "height": height},
    )


def importances(sweep_id: str, leaderboard: Leaderboard, metric: str | None) -> Figure:
    from tuner_api.insight import importance  # here, so that the API starts without NumPy

    if metric is None or (found := importance.of(sweep_id, leaderboard, metric)) is None:
        return empty(f"This needs {importance.MIN_TRIALS} ended trials whose results differ.")
    causes = undrawable(t.metrics.get(metric) for t in leaderboard.trials if t.state in importance.STATES)
    causes["neither completed nor pruned"] = sum(t.state not in importance.STATES for t in leaderboard.trials)
    causes["beyond a random sample"] = len(leaderboard.trials) - sum(causes.values()) - found.trials
    if not (shares := found.shares):
        why = f"There are too few trials to tell which parameters matter, if any do ({found.trials:,} used)."
        return empty(sentences(why, left_out(trial=causes)))
    explained = f"The parameters explain {found.explained:.0%} of the variance in {found.trials:,} trials"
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
        sentences(f"{explained}. Each bar is one parameter's part in that.", left_out(trial=causes)),
        xaxis={"tickformat": ".0%", "fixedrange": True, "range": [0, 1.15 * max(shares.values())]},
        yaxis=names | {"range": [len(indexes) - 0.5, -0.5], "fixedrange": True},
        meta={"height": max(280, scales.pixels_for(len(indexes)))},
    )


def _with_value(leaderboard: Leaderboard, metric: str) -> list[TrialSummary]:
    return [trial for trial in leaderboard.ranked if finite(trial, metric) is not None]


def _no_value(leaderboard: Leaderboard, metric: str | None) -> Figure:
    causes = undrawable(leaderboard.values(metric))
    return empty(sentences("No trial has a finite value of this metric.", left_out(trial=causes)))


def _params(leaderboard: Leaderboard, trial: TrialSummary) -> list[str]:
    return [
        f"{leaf.label}: {text}"
        for leaf in leaderboard.varied
        if (text := full_text_of(value_of(trial.params, leaf)))
    ]


def _sampling_note(shown: Sequence[Any], all_: Sequence[Any]) -> str:
    note = f"Showing {len(shown)} of {len(all_):,} trials: the best, and a sample of the rest."
    return note if len(shown) < len(all_) else ""
