"""The timeline chart: which trial used each slot, and why each resize happened."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy.orm import Session

from tuner.db.reading import overview, queries
from tuner.db.reading.overview import Move
from tuner.plurals import counted
from tuner.spec import durations
from tuner_api.charts.figure import (
    Figure,
    colour,
    empty,
    figure,
    labels,
    link,
    sweep_colour,
    timestamp,
    tooltip,
)
from tuner_api.insight.occupancy import Interval, occupancy

_MAX_BARS = 400  # with more bars than this, short neighbouring bars are merged
_MAX_LABELLED = 150
_MAX_MARKS = 500
_MAX_NAMED = 10


@dataclass
class _Bar:
    first: Interval
    end: datetime
    count: int = 1


def of(session: Session, start: datetime, end: datetime, sweep_id: str | None = None) -> Figure:
    """Draw the timeline.

    With `sweep_id`, each of that sweep's trials has a colour and other sweeps are grey. Without it, each
    sweep has a colour.
    """
    moves = overview.moves(session, start, end)
    sweeps = overview.sweeps_by_id(session, {move.sweep_id for move in moves})
    engine = queries.engine(session)
    slots_now = engine.slots if engine else 0
    used = occupancy(moves, {row.id: row.spec["workers"]["cpus"] for row in sweeps}, start, end, slots_now)
    if not used.intervals:
        return empty("No trial has held a slot in this time.")
    names = overview.distinct_names(sweeps)
    newest_first = list(dict.fromkeys(interval.began.sweep_id for interval in reversed(used.intervals)))
    serials = {row.id: row.serial for row in sweeps}
    latest = sorted(newest_first[:_MAX_NAMED], key=serials.__getitem__)
    colours = {key: sweep_colour(serial) for key, serial in serials.items()}

    def shade(move: Move) -> str:
        if sweep_id is None:
            return colours[move.sweep_id]
        return colour(move.number) if move.sweep_id == sweep_id else "--others"

    bars = _bars(used.intervals, start, end)
    is_labelled = len(bars) <= _MAX_LABELLED
    trace = {
        "type": "bar",
        "orientation": "h",
        "base": [timestamp(bar.first.start) for bar in bars],
        "x": [timestamp(bar.end) - timestamp(bar.first.start) for bar in bars],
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
    # These empty traces exist only to put the sweeps' names in the legend.
    legend = [
        {
            "type": "bar",
            "x": [None],
            "y": [None],
            "name": label,
            "marker": {"color": colours[key]},
        }
        for key, label in zip(latest, labels([names[key] for key in latest], 30), strict=True)
        if sweep_id is None
    ]
    own = [interval for interval in used.intervals if sweep_id in (None, interval.began.sweep_id)]
    resizes = list(
        {id(h.began): h for h in own if h.began.type == "resized" and h.began.time >= start}.values()
    )
    note = f"{used.share(sweep_id):.0%} of the slot time was used"
    if sweep_id and (others := used.share() - used.share(sweep_id)) >= 0.005:
        note += f" by this sweep, and {others:.0%} by others (grey)"
    if resizes:
        note += f". {counted(len(resizes), 'resize')}: hover over a diamond to see why"
    if len(resizes) > _MAX_MARKS:
        note += f". The latest {_MAX_MARKS} have one"
    if legend and len(newest_first) > _MAX_NAMED:
        note += f". The legend names the latest {_MAX_NAMED} of {len(newest_first):,} sweeps"
    return figure(
        [trace, _resize_markers(resizes[-_MAX_MARKS:], names), *legend],
        f"{note}.",
        xaxis={"type": "date", "range": [timestamp(start), timestamp(end)]},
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


def _bars(intervals: list[Interval], start: datetime, end: datetime) -> list[_Bar]:
    if len(intervals) <= _MAX_BARS:
        return [_Bar(interval, interval.end) for interval in intervals]
    short = (end - start) * max(interval.slots.stop for interval in intervals) / _MAX_BARS
    bars: list[_Bar] = []
    latest: dict[int, _Bar] = {}  # the latest bar that starts at each slot
    for interval in intervals:
        bar = latest.get(interval.slots.start)
        is_alike = bar and (bar.first.slots, bar.first.began.sweep_id) == (
            interval.slots,
            interval.began.sweep_id,
        )
        # Bars are not merged across an idle period that is long enough to be visible.
        if (
            bar
            and is_alike
            and interval.end - bar.first.start < short
            and interval.start - bar.end < (end - start) / 1000
        ):
            bar.end, bar.count = interval.end, bar.count + 1
        else:
            bars.append(_Bar(interval, interval.end))
            latest[interval.slots.start] = bars[-1]
    return bars


def _describe(bar: _Bar, names: Mapping[str, str]) -> str:
    began, ended = bar.first.began, bar.first.ended
    length = durations.display((bar.end - bar.first.start).total_seconds())
    if bar.count > 1:
        return tooltip(
            f"{bar.count} short runs in {length}", f"of {names[began.sweep_id]}, from trial {began.number}"
        )
    size = f"{counted(began.workers, 'worker')} for {length}"
    lines = [f"{move.type}: {move.reason}" for move in (began, ended) if move]
    return tooltip(f"trial {began.number} of {names[began.sweep_id]}", size, *lines)


def _resize_markers(resizes: list[Interval], names: Mapping[str, str]) -> dict[str, Any]:
    return {
        "mode": "markers",
        "x": [timestamp(interval.start) for interval in resizes],
        "y": [(interval.slots.start + interval.slots.stop + 1) / 2 for interval in resizes],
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
            for move in (interval.began for interval in resizes)
        ],
        "customdata": [link(interval.began.trial_id) for interval in resizes],
        "showlegend": False,
    }
