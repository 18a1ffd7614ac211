"""The chart of the first objective against another, with the Pareto front."""

import math
from collections import Counter
from typing import Any, NamedTuple

from tuner.db.reading.ranking import Configuration
from tuner_api.charts.curves import CROSSES, summary_of_means
from tuner_api.charts.figure import NOT_FINITE, Figure, axis, empty, figure, left_out, link, sentences
from tuner_api.insight.leaderboard import Leaderboard

_MAX_DOTS = 400


class _Dot(NamedTuple):
    configuration: Configuration
    y: float
    x: float


def against(leaderboard: Leaderboard, other: str | None) -> Figure:
    """A dot is a configuration's means, since the front is among those. Without `repeats` it is a trial."""
    spec = leaderboard.spec
    if (second := next((each for each in spec.objectives[1:] if each.name == other), None)) is None:
        return empty("This needs several `metrics`.")
    first, dots, causes = spec.objectives[0], list[_Dot](), Counter[str]()
    for each in leaderboard.configurations:
        if each.results and (scores := each.scores([second])) and all(map(math.isfinite, scores)):
            dots.append(_Dot(each, first.score(scores[0]), second.score(scores[1])))
        else:
            causes[f"{NOT_FINITE} or a missing value" if each.results else "with no result"] += 1
    omitted = left_out(trial=causes) if spec.repeats == 1 else left_out(configuration=causes)
    if not dots:
        return empty(sentences("No trial has completed with both values.", omitted))
    # Only the configurations with the most results compete for the front.
    most = leaderboard.configurations[0].results

    def trace(shown: list[_Dot], **marker: Any) -> dict[str, Any]:
        symbols = [_symbol(dot.configuration, most) for dot in shown]
        return {
            "mode": "markers",
            "x": [dot.x for dot in shown],
            "y": [dot.y for dot in shown],
            "marker": marker | {"symbol": symbols},
            "hoverinfo": "text",
            "hovertext": [summary_of_means(each, {first.name: y, second.name: x}) for each, y, x in shown],
            "customdata": [link(dot.configuration.counted[0].id) for dot in shown],
        }

    front = [dot for dot in dots if dot.configuration.counted[0].id in leaderboard.front]
    rest = [dot for dot in dots if dot.configuration.counted[0].id not in leaderboard.front]
    sample = rest[:: -(-len(rest) // _MAX_DOTS) or 1]
    line = {"mode": "lines+markers", "line": {"color": "--accent", "width": 1, "dash": "dot"}}
    traces = [
        trace(sample, size=7, color="--quiet", opacity=0.65),
        trace(sorted(front, key=lambda dot: dot.x), size=10, color="--accent")
        | (line if len(spec.objectives) == 2 else {}),
    ]
    note = sentences(
        f"Each dot is the mean of a configuration's {spec.repeats} repeats." * (spec.repeats > 1),
        "The large dots are the Pareto front" + " of all the objectives" * (len(spec.objectives) > 2) + ".",
        "Rings have too few results to be on it." * ("circle-open" in traces[0]["marker"]["symbol"]),
        CROSSES * bool(spec.bounds),
        f"Showing {len(sample)} of the {len(rest):,} others." * (len(sample) < len(rest)),
        omitted,
    )
    return figure(traces, note, xaxis=axis(second.name), yaxis=axis(first.name))


def _symbol(configuration: Configuration, most_results: int) -> str:
    if not configuration.feasible:
        return "x"
    return "circle-open" if configuration.results < most_results else "circle"
