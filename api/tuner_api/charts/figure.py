"""Helpers for all charts.

Plotly interprets HTML tags in any text, so users' text must go through `escape`.
"""

import colorsys
import html
import math
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from tuner.plurals import counted

Figure = dict[str, Any]

NOT_REPORTED = "with no report of the metric"
NOT_FINITE = "with NaN or infinity"
NOT_POSITIVE = "at 0 or below, which a log scale cannot show"

_COLOUR_COUNT = 10
_TOOLTIP_WIDTH = 70


def figure(traces: list[dict[str, Any]], note: str = "", **layout: Any) -> Figure:
    """Build a figure. `note` is shown as plain text under the chart."""
    for name in ("x", "y"):
        if layout.get(f"{name}axis", {}).get("type") == "log":
            values = [value for trace in traces for value in trace[name] if value and value > 0]
            layout[f"{name}axis"]["nticks"] = _log_tick_count(values)
    return {"data": traces, "layout": layout, "note": note}


def _log_tick_count(values: Sequence[float]) -> int:
    """With more, Plotly labels every digit of a decade, and the 7, 8 and 9 cover each other."""
    decades = math.log10(max(values)) - math.log10(min(values)) if values else 0
    return min(7, max(3, int(1.45 * decades)))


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


def undrawable(values: Iterable[float | str | None], log: bool = False) -> dict[str, int]:
    """Count the values that a chart cannot draw, by cause. NaN and infinity are given as text."""
    values = list(values)
    return {
        NOT_REPORTED: values.count(None),
        NOT_FINITE: sum(isinstance(value, str) for value in values),
        NOT_POSITIVE: sum(log and isinstance(value, int | float) and value <= 0 for value in values),
    }


def left_out(**counts: Mapping[str, int]) -> str:
    """A sentence on what a chart does not draw. Each keyword is a noun, with its counts by cause."""
    parts = [
        f"{counted(count, noun)} {cause}"
        for noun, causes in counts.items()
        for cause, count in causes.items()
        if count
    ]
    return f"Left out: {'; '.join(parts)}." if parts else ""


def sentences(*texts: str) -> str:
    return " ".join(filter(None, texts))


def tooltip(title: str, *lines: str) -> str:
    wrapped = [part for line in lines[:14] for part in textwrap.wrap(line[:500], _TOOLTIP_WIDTH, max_lines=4)]
    return "<br>".join([f"<b>{escape(title, _TOOLTIP_WIDTH)}</b>", *map(escape, wrapped)])


def axis(title: str, *, log: bool = False, **more: Any) -> dict[str, Any]:
    scale = {"type": "log", "tickformat": ".9~g"} if log else {"type": "linear"}
    return {"title": {"text": escape(title, 40)}} | scale | more


def colour(number: int) -> str:
    return f"--series-{number % _COLOUR_COUNT}"


def sweep_colour(serial: int) -> str:
    """A sweep always has the same colour. Steps of the golden angle keep the hues of its neighbours apart."""
    parts = colorsys.hls_to_rgb((0.225 + serial * 0.382) % 1, (0.82, 0.71, 0.6)[serial % 3], 0.6)
    return "#" + bytes(round(255 * part) for part in parts).hex()


def timestamp(time: datetime) -> int:
    """Convert a time to milliseconds. Plotly shows such a number in the user's time zone."""
    return round(time.timestamp() * 1000)


def link(trial_id: str) -> str:
    """Return a trial's URL. A click on a point opens the URL in the point's `customdata`."""
    return f"/trials/{trial_id}"
