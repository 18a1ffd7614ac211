"""Flattens trials and reports into rows, for a DataFrame, CSV or JSON."""

import csv
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from json import dumps
from typing import TYPE_CHECKING, Any, TextIO

from tuner import metrics
from tuner.errors import TunerError

if TYPE_CHECKING:
    import pandas

Row = dict[str, Any]

TRIAL_COLUMNS = ("number", "id", "state", "step", "seconds", "seed", "digest", "error", "exact")
REPORT_COLUMNS = ("number", "id", "step")

# Matches where a spreadsheet would start a formula: at the start of a cell, or after a character that some
# locales treat as a cell separator. The full-width forms of = + - and @ start a formula too.
_FORMULA = re.compile(r'(^|[;\t\r\n])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])|^(?=[\t\r])')


def of_trials(trials: Sequence[Mapping[str, Any]], spec: Mapping[str, Any]) -> list[Row]:
    """The columns for a summary, constraints and repeats are there only if the sweep has those."""
    metric = spec.get("metric") or {}
    has_summary = metric.get("summary") == "mean" or any(is_summary(t, metric.get("name")) for t in trials)
    used = {"feasible": spec.get("constraints"), "repeat": spec.get("repeats", 1) > 1}
    return [
        {name: trial[name] for name in (*TRIAL_COLUMNS, *filter(used.get, used))}
        | dict(flatten("params", trial["params"]))
        | dict(flatten("metrics", metrics.decode(trial["metrics"])))
        | dict(flatten("attributes", trial["attributes"]))
        | ({"value": float(trial["value"])} if has_summary and trial["value"] is not None else {})
        | ({} if trial["best_step"] is None else {"best_step": trial["best_step"]})
        for trial in trials
    ]


def value_of(trial: Mapping[str, Any], metric: str) -> Any:
    """The value of the sweep's metric by which the trial ranks. It has none if that is NaN."""
    return trial["value"] if trial["value"] is not None else "NaN" if metric in trial["metrics"] else ""


def is_summary(trial: Mapping[str, Any], metric: str | None) -> bool:
    """Whether the trial ranks by something other than its last report."""
    if metric is None:
        return False
    return trial["best_step"] is not None or value_of(trial, metric) != trial["metrics"].get(metric, "")


def of_report(trial: Mapping[str, Any], step: int, values: metrics.Metrics) -> Row:
    row = {"number": trial["number"], "id": trial["id"], "step": step}
    return row | dict(flatten("params", trial["params"])) | dict(flatten("metrics", values))


def columns(rows: Sequence[Row], fixed: Sequence[str]) -> list[str]:
    names = dict.fromkeys([*fixed, *(name for row in rows for name in row)])
    # `exact` comes last, so that the other columns are where programs that count columns expect them.
    later = ("attributes.", "metrics.")
    return sorted(names, key=lambda name: (name == "exact", name not in fixed, *map(name.startswith, later)))


def data_frame(rows: Sequence[Row], fixed: Sequence[str]) -> "pandas.DataFrame":
    try:
        import pandas
    except ModuleNotFoundError:
        raise TunerError(
            "to_dataframe needs pandas: install elastic-tuner with its [notebook] extra"
        ) from None
    return pandas.DataFrame(list(rows), columns=columns(rows, fixed))


def write_csv(file: TextIO, rows: Sequence[Row], fixed: Sequence[str]) -> None:
    names, writer = columns(rows, fixed), csv.writer(file)
    writer.writerow(map(_cell, names))
    writer.writerows([_cell(row.get(name)) for name in names] for row in rows)


def json_safe(rows: Sequence[Row]) -> list[Row]:
    """Replace NaN and infinite values by strings, because JSON has no numbers for them."""
    return [row | metrics.encode({k: v for k, v in row.items() if isinstance(v, float)}) for row in rows]


def flatten(prefix: str, values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(f"{prefix}.{name}", value)
        else:
            yield f"{prefix}.{name}", value


def _cell(value: Any) -> Any:
    """Format a CSV cell. Text that a spreadsheet would run as a formula is prefixed with an apostrophe."""
    if value is None or (isinstance(value, int | float) and math.isfinite(value)):
        return value
    text = value if isinstance(value, str) else dumps(value, ensure_ascii=False)
    return _FORMULA.sub(r"\1'", text)
