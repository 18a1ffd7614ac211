"""Helpers for all charts.

Plotly interprets HTML tags in any text, so users' text must go through `escape`.
"""

import html
import textwrap
from datetime import datetime
from typing import Any

Figure = dict[str, Any]

_COLOUR_COUNT = 10
_TOOLTIP_WIDTH = 70


def figure(traces: list[dict[str, Any]], note: str = "", **layout: Any) -> Figure:
    """Build a figure. `note` is shown as plain text under the chart."""
    return {"data": traces, "layout": layout, "note": note}


def empty(note: str) -> Figure:
    return figure([], note)


def escape(text: str, max_length: int = 200) -> str:
    return html.escape(text if len(text) <= max_length else text[: max_length - 1] + "…", quote=False)


def tooltip(title: str, *lines: str) -> str:
    wrapped = [part for line in lines[:14] for part in textwrap.wrap(line[:500], _TOOLTIP_WIDTH, max_lines=4)]
    return "<br>".join([f"<b>{escape(title, _TOOLTIP_WIDTH)}</b>", *map(escape, wrapped)])


def axis(title: str, *, log: bool = False, **more: Any) -> dict[str, Any]:
    scale = {"type": "log", "tickformat": ".3~g"} if log else {"type": "linear"}
    return {"title": {"text": escape(title, 40)}} | scale | more


def colour(number: int) -> str:
    return f"--series-{number % _COLOUR_COUNT}"


def timestamp(time: datetime) -> int:
    """Convert a time to milliseconds. Plotly shows such a number in the user's time zone."""
    return round(time.timestamp() * 1000)


def link(trial_id: str) -> str:
    """Return a trial's URL. A click on a point opens the URL in the point's `customdata`."""
    return f"/trials/{trial_id}"
