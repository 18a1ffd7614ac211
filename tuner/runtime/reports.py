"""`tuner.report`, which needs no `trial` at hand, and what any report must be like."""

import json
import numbers
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tuner.errors import TrainingError
from tuner.metrics import Metrics

MAX_METRICS = 1000
MAX_NAME_LENGTH = 256

# A script trial's variable. It names the pipe that is its standard output, wherever that has been redirected.
PIPE = "TUNER_REPORT_PIPE"
MARK = "\x1e"  # what follows on the line is a report, and no output

_trials: list[Callable[[Metrics], None]] = []


def report(metrics: Mapping[str, Any] | None = None, /, **named: Any) -> None:
    """Record metrics for the trial that this process runs. Outside any trial, print them as JSON."""
    values = checked(metrics, named)
    if _trials:
        _trials[-1](values)
    elif pipe := os.environ.get(PIPE):
        sys.stdout.flush()
        with Path(pipe).open("w") as file:
            file.write(f"{MARK}{json.dumps(values)}\n")
    else:
        print(json.dumps(values), flush=True)


@contextmanager
def going_to(trial: Callable[[Metrics], None]) -> Iterator[None]:
    _trials.append(trial)
    try:
        yield
    finally:
        _trials.pop()


def checked(given: Mapping[str, Any] | None, named: Mapping[str, Any]) -> Metrics:
    if not isinstance(given, Mapping | None):
        raise TrainingError("give each metric a name: trial.report(loss=0.3) or ({'val/loss': 0.3})")
    values = {**(given or {}), **named}
    if not 0 < len(values) <= MAX_METRICS:
        raise TrainingError(f"a report holds 1 to {MAX_METRICS} metrics, not {len(values)}")
    metrics: Metrics = {}
    for name, value in values.items():
        if not isinstance(name, str) or not name.isprintable() or not 0 < len(name) <= MAX_NAME_LENGTH:
            raise TrainingError(
                f"a metric's name is 1 to {MAX_NAME_LENGTH} printable characters, not {name!r}"
            )
        if hasattr(value, "shape") and hasattr(value, "item") and all(size == 1 for size in value.shape):
            value = value.item()
        if not isinstance(value, numbers.Real):
            shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
            raise TrainingError(
                f"the metric {name!r} must be one number, not a {type(value).__name__}{shape}"
            )
        number = float(value)
        metrics[str(name)] = int(number) if isinstance(value, int) and abs(number) < 2**53 else number
    return metrics
