"""Trials and reports as flat rows, for a data frame or a spreadsheet."""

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

TRIAL_COLUMNS = ("number", "id", "state", "step", "seconds", "seed", "digest", "error")
REPORT_COLUMNS = ("number", "id", "step")

# Also after a separator at which another locale's spreadsheet would split the cell, and in full width.
_FORMULA = re.compile(r'(^|[;\t\r\n])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])|^(?=[\t\r])')


def of_trial(trial: Mapping[str, Any]) -> Row:
    row = {name: trial[name] for name in TRIAL_COLUMNS}
    return (
        row
        | dict(_flat("params", trial["params"]))
        | dict(_flat("metrics", metrics.decode(trial["metrics"])))
    )


def of_report(trial: Mapping[str, Any], step: int, values: metrics.Metrics) -> Row:
    row = {"number": trial["number"], "id": trial["id"], "step": step}
    return row | dict(_flat("params", trial["params"])) | dict(_flat("metrics", values))


def columns(rows: Sequence[Row], own: Sequence[str]) -> list[str]:
    names = dict.fromkeys([*own, *(name for row in rows for name in row)])
    return sorted(names, key=lambda name: (name not in own, name.startswith("metrics.")))


def data_frame(rows: Sequence[Row], own: Sequence[str]) -> "pandas.DataFrame":
    try:
        import pandas
    except ModuleNotFoundError:
        raise TunerError(
            "to_dataframe needs pandas: install elastic-tuner with its [notebook] extra"
        ) from None
    return pandas.DataFrame(list(rows), columns=columns(rows, own))


def write_csv(file: TextIO, rows: Sequence[Row], own: Sequence[str]) -> None:
    names, writer = columns(rows, own), csv.writer(file)
    writer.writerow(map(_cell, names))
    writer.writerows([_cell(row.get(name)) for name in names] for row in rows)


def strict(rows: Sequence[Row]) -> list[Row]:
    """For JSON."""
    return [row | metrics.encode({k: v for k, v in row.items() if isinstance(v, float)}) for row in rows]


def _flat(prefix: str, values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from _flat(f"{prefix}.{name}", value)
        else:
            yield f"{prefix}.{name}", value


def _cell(value: Any) -> Any:
    """Text that a spreadsheet would run gets a quote in front."""
    if value is None or (isinstance(value, int | float) and math.isfinite(value)):
        return value
    text = value if isinstance(value, str) else dumps(value, ensure_ascii=False)
    return _FORMULA.sub(r"\1'", text)
