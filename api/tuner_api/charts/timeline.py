"""The slots over time: who held each, and why that changed."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy.orm import Session

from tuner.db import overview, queries
from tuner.db.overview import Move
from tuner.spec import durations
from tuner_api.charts.figure import Figure, colour, empty, figure, link, moment, safe, tooltip
from tuner_api.insight.occupancy import Holding, occupancy

_MOST_BARS = 400  # above which short ones are drawn together
_MOST_LABELLED = 150
_MOST_MARKS = 500


@dataclass
class _Bar:
    first: Holding
    end: datetime
    count: int = 1


def of(session: Session, start: datetime, end: datetime, sweep_id: str | None = None) -> Figure:
    """With a sweep, its trials have a colour each and all others are grey. Without, each sweep has one."""
    moves = overview.moves(session, start, end)
    sweeps = overview.sweeps_by_id(session, {move.sweep_id for move in moves})
    engine = queries.engine(session)
    slots_now = engine.slots if engine else 0
    used = occupancy(moves, {row.id: row.spec["workers"]["cpus"] for row in sweeps}, start, end, slots_now)
    if not used.holdings:
        return empty("No trial has held a slot in this time.")
    names, serials = {row.id: row.name for row in sweeps}, {row.id: row.serial for row in sweeps}

    def shade(move: Move) -> str:
        if sweep_id is None:
            return colour(serials[move.sweep_id])
        return colour(move.number) if move.sweep_id == sweep_id else "--others"

    bars = _bars(used.holdings, start, end)
    is_labelled = len(bars) <= _MOST_LABELLED
    trace = {
        "type": "bar",
        "orientation": "h",
        "base": [moment(bar.first.start) for bar in bars],
        "x": [moment(bar.end) - moment(bar.first.start) for bar in bars],
        "y": [(bar.first.slots.start + bar.first.slots.stop + 1) / 2 for bar in bars],
        "width": [len(bar.first.slots) - 0.1 for bar in bars],
        "marker": {
            "color": [shade(bar.first.began) for bar in bars],
            "line": {"color": "--panel", "width": is_labelled * 1},
        },
        "text": [
            str(b.first.began.number) * (is_labelled and sweep_id in (None, b.first.began.sweep_id))
            for b in bars
        ],
        "textposition": "inside",
        "insidetextanchor": "middle",
        "textangle": 0,
        "textfont": {"color": "--on-series"},
        "hoverinfo": "text",
        "hovertext": [_describe(bar, names) for bar in bars],
        "customdata": [link(bar.first.began.trial_id) for bar in bars],
        "showlegend": False,
    }
    # Only so that the legend names the sweeps.
    legend = [
        {
            "type": "bar",
            "x": [None],
            "y": [None],
            "name": safe(names[key], 30),
            "marker": {"color": colour(serials[key])},
        }
        for key in list(dict.fromkeys(holding.began.sweep_id for holding in reversed(used.holdings)))[:10]
        if sweep_id is None
    ]
    own = [holding for holding in used.holdings if sweep_id in (None, holding.began.sweep_id)]
    resizes = list(
        {id(h.began): h for h in own if h.began.type == "resized" and h.began.time >= start}.values()
    )
    note = f"{used.share(sweep_id):.0%} of the slot time was used"
    if sweep_id and (others := used.share() - used.share(sweep_id)) >= 0.005:
        note += f" by this sweep, and {others:.0%} by others (grey)"
    if resizes:
        note += f". {len(resizes):,} resize{'s' * (len(resizes) > 1)}: point at a diamond for its reason"
    return figure(
        [trace, _marks(resizes[-_MOST_MARKS:], names), *legend],
        f"{note}.",
        xaxis={"type": "date", "range": [moment(start), moment(end)]},
        yaxis={
            "title": {"text": "slot"},
            "range": [used.slots + 0.5, 0.5],
            "fixedrange": True,
            "showgrid": False,
        }
        | ({"dtick": 1} if used.slots <= 16 else {}),
        barmode="overlay",
        uniformtext={"mode": "hide", "minsize": 11},
        showlegend=bool(legend),
        legend={"itemclick": False, "itemdoubleclick": False},
        meta={"height": min(360, 90 + 44 * used.slots + 30 * bool(legend))},
    )


def _bars(holdings: list[Holding], start: datetime, end: datetime) -> list[_Bar]:
    if len(holdings) <= _MOST_BARS:
        return [_Bar(holding, holding.end) for holding in holdings]
    short = (end - start) * max(holding.slots.stop for holding in holdings) / _MOST_BARS
    bars: list[_Bar] = []
    latest: dict[int, _Bar] = {}  # by its first slot
    for holding in holdings:
        bar = latest.get(holding.slots.start)
        is_alike = bar and (bar.first.slots, bar.first.began.sweep_id) == (
            holding.slots,
            holding.began.sweep_id,
        )
        # Never across an idle stretch that would show.
        if (
            bar
            and is_alike
            and holding.end - bar.first.start < short
            and holding.start - bar.end < (end - start) / 1000
        ):
            bar.end, bar.count = holding.end, bar.count + 1
        else:
            bars.append(_Bar(holding, holding.end))
            latest[holding.slots.start] = bars[-1]
    return bars


def _describe(bar: _Bar, names: Mapping[str, str]) -> str:
    began, ended = bar.first.began, bar.first.ended
    length = durations.display((bar.end - bar.first.start).total_seconds())
    if bar.count > 1:
        return tooltip(
            f"{bar.count} short stays in {length}", f"of {names[began.sweep_id]}, from trial {began.number}"
        )
    size = f"{began.workers} worker{'s' * (began.workers > 1)} for {length}"
    lines = [f"{move.type}: {move.reason}" for move in (began, ended) if move]
    return tooltip(f"trial {began.number} of {names[began.sweep_id]}", size, *lines)


def _marks(resizes: list[Holding], names: Mapping[str, str]) -> dict[str, Any]:
    return {
        "mode": "markers",
        "x": [moment(holding.start) for holding in resizes],
        "y": [(holding.slots.start + holding.slots.stop + 1) / 2 for holding in resizes],
        "marker": {
            "symbol": "diamond",
            "size": 11,
            "color": "--text",
            "line": {"color": "--panel", "width": 1.5},
        },
        "hoverinfo": "text",
        "hovertext": [
            tooltip(
                f"trial {move.number} of {names[move.sweep_id]}",
                f"resized at step {move.step:,}, {move.reason}",
                f"stalled {1000 * move.details.get('stall_seconds', 0):,.0f} ms",
            )
            for move in (holding.began for holding in resizes)
        ],
        "customdata": [link(holding.began.trial_id) for holding in resizes],
        "showlegend": False,
    }
