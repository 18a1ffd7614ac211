"""What all charts share. Plotly reads tags in any text, so users' text must pass through `safe`."""

import html
import textwrap
from datetime import datetime
from typing import Any

Figure = dict[str, Any]

_SERIES = 10
_LINE = 70


def figure(traces: list[dict[str, Any]], note: str = "", **layout: Any) -> Figure:
    """`note` is shown as plain text, under the chart."""
    return {"data": traces, "layout": layout, "note": note}


def empty(note: str) -> Figure:
    return figure([], note)


def safe(text: str, most: int = 200) -> str:
    return html.escape(text if len(text) <= most else text[: most - 1] + "…", quote=False)


def tooltip(title: str, *lines: str) -> str:
    wrapped = [part for line in lines[:14] for part in textwrap.wrap(line[:500], _LINE, max_lines=4)]
    return "<br>".join([f"<b>{safe(title, _LINE)}</b>", *map(safe, wrapped)])


def axis(title: str, *, log: bool = False, **more: Any) -> dict[str, Any]:
    scale = {"type": "log", "tickformat": ".3~g"} if log else {"type": "linear"}
    return {"title": {"text": safe(title, 40)}} | scale | more


def colour(number: int) -> str:
    return f"--series-{number % _SERIES}"


def moment(time: datetime) -> int:
    """Plotly shows a number on a date axis in the reader's own time zone."""
    return round(time.timestamp() * 1000)


def link(trial_id: str) -> str:
    """As `customdata`, it is where a click leads."""
    return f"/trials/{trial_id}"
