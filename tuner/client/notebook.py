"""How a notebook shows a sweep and a trial."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from tuner import metrics
from tuner.artifacts import file_names
from tuner.client.rows import is_summary, value_of

_MAX_TRIALS, _MAX_COLUMNS = 10, 8

Data = Mapping[str, Any]


def sweep(data: Data, trials: Sequence[Data]) -> str:
    """The best trials come first."""
    metric, best = data["spec"].get("metric") or {}, (data["best"] or {}).get("id")

    name = metric.get("name")
    trials = [
        {**t, "metrics": t["metrics"] | {name: value_of(t, name)}} if name and is_summary(t, name) else t
        for t in trials
    ]

    def rank(trial: Data) -> tuple[bool, bool, bool, float]:
        value = float(trial["metrics"].get(name, math.nan))
        order = math.inf if math.isnan(value) else -value if metric["goal"] == "maximize" else value
        return trial["id"] != best, trial["feasible"] is False, trial["state"] != "completed", order

    counts = ", ".join(f"{count} {state}" for state, count in data["trial_counts"].items())
    title = f"<b>{escape(data['name'])}</b> ({data['id']}): {data['state']}. Trials: {counts or 'none'}"
    more = f"and {len(trials) - _MAX_TRIALS} more: see to_dataframe()" if len(trials) > _MAX_TRIALS else ""
    failure = data["error"] or next(
        (f"Trial {t['number']}: {t['error']}" for t in trials if t["error"]), None
    )
    notes = _notes([more, *(f"Warning: {text}" for text in data["warnings"])], failure)
    return f"<p>{title}</p>{_table(sorted(trials, key=rank)[:_MAX_TRIALS], metric.get('name'))}{notes}"


def trial(data: Data, sizes: Mapping[str, int]) -> str:
    files = f"Files: {file_names.some(sizes)}" if sizes else ""
    return _table([data], None) + _notes([files], data["error"])


def _table(trials: Sequence[Data], metric: str | None) -> str:
    def names(part: str) -> list[str]:
        found = dict.fromkeys(name for trial in trials for name in trial[part])
        return sorted(found, key=lambda name: name != metric)[:_MAX_COLUMNS]

    columns = [(part, name) for part in ("metrics", "params") for name in names(part)]
    rows = [_row("th", ["trial", "state", *(name for _, name in columns)])]
    for trial in trials:
        state = trial["state"] + " (not exact)" * (trial["exact"] is False)
        state += " (not feasible)" * (trial["feasible"] is False)
        rows.append(
            _row("td", [trial["number"], state, *(trial[part].get(name, "") for part, name in columns)])
        )
    return f"<table>{''.join(rows)}</table>" if trials else ""


def _row(tag: str, values: Iterable[object]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(metrics.display(value))}</{tag}>" for value in values) + "</tr>"


def _notes(texts: Iterable[str], error: str | None) -> str:
    return "".join(f"<p>{escape(text)}</p>" for text in texts if text) + (
        f"<pre>{escape(error)}</pre>" if error else ""
    )
