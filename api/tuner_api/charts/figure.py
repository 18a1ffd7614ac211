"""Helpers for all charts.

Plotly interprets HTML tags in any text, so users' text must go through `escape`.
"""

import html
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

Figure = dict[str, Any]

COLOUR_COUNT = 10
_TOOLTIP_WIDTH = 70


def figure(traces: list[dict[str, Any]], note: str = "", **layout: Any) -> Figure:
    """Build a figure. `note` is shown as plain text under the chart."""
    return {"data": traces, "layout": layout, "note": note}


def empty(note: str) -> Figure:
    return figure([], note)


def escape(text: str, max_length: int = 200) -> str:
    return html.escape(text if len(text) <= max_length else text[: max_length - 1] + "…", quote=False)


def labels(names: Sequence[str], max_length: int) -> list[str]:
    """Shorten and escape the names. Different names get different labels."""
    shortened = [_shorten(name, 0, max_length) for name in names]
    for index in [i for i, label in enumerate(shortened) if shortened.count(label) > 1]:
        alike = [name for name in names if name[: max_length - 1] == names[index][: max_length - 1]]
        shortened[index] = _shorten(names[index], _common_length(alike), max_length)
    counts = Counter(shortened)
    return [escape(text if counts[text] == 1 else f"{text} ({i + 1})") for i, text in enumerate(shortened)]


def _common_length(names: Sequence[str]) -> int:
    differences = (index for index, letters in enumerate(zip(*names, strict=False)) if len(set(letters)) > 1)
    return next(differences, min(map(len, names)))


def _shorten(name: str, first_difference: int, max_length: int) -> str:
    if len(name) > max_length and (start := min(first_difference - 3, len(name) - max_length + 1)) > 0:
        name = f"…{name[start:]}"
    return name if len(name) <= max_length else name[: max_length - 1] + "…"


def left_out(values: Iterable[float | str | None], log: bool, noun: str) -> str:
    """A sentence on the values that a chart cannot draw. NaN and infinity are given as text or as None."""
    values = list(values)
    undefined = sum(not isinstance(value, int | float) for value in values)
    not_positive = sum(isinstance(value, int | float) and value <= 0 for value in values) if log else 0
    causes = (
        (undefined, "with NaN or infinity"),
        (not_positive, "at 0 or below, which a log scale cannot show"),
    )
    parts = [f"{count:,} {noun}{'s' * (count > 1)} {cause}" for count, cause in causes if count]
    return f"Left out: {'; '.join(parts)}." if parts else ""


def sentences(*texts: str) -> str:
    return " ".join(filter(None, texts))


def tooltip(title: str, *lines: str) -> str:
    wrapped = [part for line in lines[:14] for part in textwrap.wrap(line[:500], _TOOLTIP_WIDTH, max_lines=4)]
    return "<br>".join([f"<b>{escape(title, _TOOLTIP_WIDTH)}</b>", *map(escape, wrapped)])


def axis(title: str, *, log: bool = False, **more: Any) -> dict[str, Any]:
    scale = {"type": "log", "tickformat": ".3~g"} if log else {"type": "linear"}
    return {"title": {"text": escape(title, 40)}} | scale | more


def colour(number: int) -> str:
    return f"--series-{number % COLOUR_COUNT}"


def timestamp(time: datetime) -> int:
    """Convert a time to milliseconds. Plotly shows such a number in the user's time zone."""
    return round(time.timestamp() * 1000)


def link(trial_id: str) -> str:
    """Return a trial's URL. A click on a point opens the URL in the point's `customdata`."""
    return f"/trials/{trial_id}"
