"""Parses and formats durations, such as 90, "90s", "15m", "1h30m" and "2d"."""

import re
from typing import Annotated, Any

from pydantic import PlainValidator

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = r"(\d+(?:\.\d+)?)\s*([dhms])\s*"
_MAX_SECONDS = 1e9


def seconds(written: Any) -> float:
    value = written
    if isinstance(written, str) and len(written) < 100:
        if re.fullmatch(f"(?:{_PART})+", written):
            value = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, written))
        elif re.fullmatch(r"\d+(\.\d+)?", written):
            value = float(written)
    if type(value) not in (int, float) or not 0 < value <= _MAX_SECONDS:
        raise ValueError(f"must be a time above 0, in seconds or as 90s, 15m or 1h30m, not {written!r}")
    return float(value)


def display(length: float) -> str:
    if length < 120:
        return f"{length:.3g} s"
    return f"{length / 60:.3g} min" if length < 7200 else f"{length / 3600:.4g} h"


Duration = Annotated[float, PlainValidator(seconds, json_schema_input_type=float | str)]
