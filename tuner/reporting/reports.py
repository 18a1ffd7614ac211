"""`tuner.report`, which works without a `Trial` object, and the validation of every report."""

import json
import numbers
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tuner.errors import TrainingError
from tuner.metrics import Metrics

MAX_METRICS = 1000
MAX_NAME_LENGTH = 256

# In a script trial, this environment variable names the pipe behind the script's original stdout. Reports are
# written there, so they arrive even if the script redirects stdout.
PIPE_VARIABLE = "TUNER_REPORT_PIPE"
# The rest of the line is a report, or a list of the arguments of `send`. It is kept out of the log.
REPORT_PREFIX = "\x1e"
PARAMS_VARIABLE = "TUNER_PARAMS"  # names a JSON file with the trial's parameters
SWEEP_VARIABLE = "TUNER_SWEEP_ID"

_handlers: list[Callable[..., None]] = []


def report(metrics: Mapping[str, Any] | None = None, /, **named: Any) -> None:
    """Record metrics for the current trial, from code that has no `trial` object.

    In a training function, this is the same as `trial.report`. In a script trial, it sends the metrics to
    the service, even if stdout is redirected. Outside any trial, it prints them as one line of JSON.

    Args:
        metrics: Metrics by name. Use this for names that are not identifiers, such as "val/loss".
        **named: More metrics. Each value is a number, or a tensor or array of one element.

    Raises:
        TrainingError: There are no metrics or more than 1,000, a name is not 1 to 256 printable characters,
            a value is not a single number, or the call is inside `step.shards()`.

    Example:
        >>> import tuner
        >>> tuner.report({"val/loss": 0.3}, epoch=1)
        {"val/loss": 0.3, "epoch": 1}
    """
    values = validate(metrics, named)
    if _handlers:
        _handlers[-1]("report", values)
    elif not _write_to_pipe(values):
        print(json.dumps(values), flush=True)


def send(kind: str, *arguments: Any) -> None:
    """Pass a library's call to `Reporter.receive`. The arguments must be JSON values."""
    if _handlers:
        _handlers[-1](kind, *arguments)
    else:
        _write_to_pipe([kind, *arguments])


def sweep_id() -> str:
    """Under `tuner verify` there is no sweep, but a script must still take its parameters from wandb."""
    return os.environ.get(SWEEP_VARIABLE, "tuner")


def numbers_in(data: Mapping[str, Any]) -> Metrics:
    """Nested names are joined by dots. Images, tables and texts are passed over."""
    return dict(_flatten(data, ""))


def _flatten(data: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
    for name, value in data.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            with suppress(TrainingError):
                yield from validate({f"{prefix}{name}": value}, {}).items()


def _write_to_pipe(message: object) -> bool:
    if pipe := os.environ.get(PIPE_VARIABLE):
        sys.stdout.flush()
        with Path(pipe).open("w") as file:
            file.write(f"{REPORT_PREFIX}{json.dumps(message)}\n")
    return bool(pipe)


@contextmanager
def redirect_to(handler: Callable[..., None]) -> Iterator[None]:
    """For the duration of the block, `handler` gets the arguments of `send`, also for `tuner.report`."""
    _handlers.append(handler)
    try:
        yield
    finally:
        _handlers.pop()


def validate(given: Mapping[str, Any] | None, named: Mapping[str, Any]) -> Metrics:
    """Merge a report's arguments into one dict of Python numbers, or raise TrainingError."""
    if not isinstance(given, Mapping | None):
        raise TrainingError("give each metric a name: trial.report(loss=0.3) or ({'val/loss': 0.3})")
    values = {**(given or {}), **named}
    if not 0 < len(values) <= MAX_METRICS:
        raise TrainingError(f"a report must hold 1 to {MAX_METRICS} metrics, not {len(values)}")
    metrics: Metrics = {}
    for name, value in values.items():
        if not isinstance(name, str) or not name.isprintable() or not 0 < len(name) <= MAX_NAME_LENGTH:
            raise TrainingError(
                f"a metric's name must be 1 to {MAX_NAME_LENGTH} printable characters, not {name!r}"
            )
        if hasattr(value, "shape") and hasattr(value, "item") and all(size == 1 for size in value.shape):
            value = value.item()
        if not isinstance(value, numbers.Real):
            shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
            raise TrainingError(
                f"the metric {name!r} must be one number, not a {type(value).__name__}{shape}"
            )
        try:
            number = float(value)
        except OverflowError:
            raise TrainingError(f"the metric {name!r} is too large: the limit is about 1.8e308") from None
        metrics[str(name)] = int(number) if isinstance(value, int) and abs(number) < 2**53 else number
    return metrics
