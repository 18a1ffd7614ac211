"""Reports the scalars that a program gives to TensorBoard or MLflow, which still get them too."""

import inspect
import threading
import traceback
from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import islice
from typing import Any

from tuner.integrations import patching
from tuner.reporting import reports
from tuner.reporting.sources import Source

# A call's arguments by name, as metrics by step.
Reader = Callable[[Mapping[str, Any]], Mapping[Any, Mapping[str, Any]]]

_LOGGERS_OF_TRAINERS = ("lightning.", "lightning_fabric.", "pytorch_lightning.", "transformers.")
_FRAMES_TO_CALLER = 8


def connect(module: Any) -> None:
    """`module` defines torch's or tensorboardX's `SummaryWriter`, or `MlflowClient`."""
    if writer := getattr(module, "SummaryWriter", None):
        patching.around(writer, "add_scalar", partial(_call, Source.TENSORBOARD, _scalar))
        patching.around(writer, "add_scalars", partial(_call, Source.TENSORBOARD, _scalars))
    if client := getattr(module, "MlflowClient", None):  # `mlflow.log_metric` and `log_metrics` call these
        patching.around(client, "log_metric", partial(_call, Source.MLFLOW, _metric))
        patching.around(client, "log_batch", partial(_call, Source.MLFLOW, _batch))


def _call(source: Source, read: Reader, original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    result = original(*args, **options)
    if threading.current_thread() is threading.main_thread():  # MLflow's own threads log the machine's load
        for step, values in read(_signature(original).bind(*args, **options).arguments).items():
            if metrics := reports.numbers_in(values):
                reports.send("scalars", metrics, None if step is None else int(step), source, _is_trainers())
    return result


_signature = cache(inspect.signature)


def _is_trainers() -> bool:
    """Whether a Trainer's logger makes the call, and not the user's code inside a Trainer."""
    frames = (frame for frame, _ in islice(traceback.walk_stack(inspect.currentframe()), _FRAMES_TO_CALLER))
    modules = (str(frame.f_globals.get("__name__")) for frame in frames)
    caller = next(
        (name for name in modules if not name.startswith(("tuner.", "mlflow.", "tensorboardX."))), ""
    )
    return caller.startswith(_LOGGERS_OF_TRAINERS)


def _scalar(given: Mapping[str, Any]) -> dict[Any, dict[str, Any]]:
    return {given.get("global_step"): {given["tag"]: given["scalar_value"]}}


def _scalars(given: Mapping[str, Any]) -> dict[Any, dict[str, Any]]:
    named = {f"{given['main_tag']}/{tag}": value for tag, value in given["tag_scalar_dict"].items()}
    return {given.get("global_step"): named}


def _metric(given: Mapping[str, Any]) -> dict[Any, dict[str, Any]]:
    return {given.get("step") or 0: {given["key"]: given["value"]}}


def _batch(given: Mapping[str, Any]) -> dict[Any, dict[str, Any]]:
    rows: dict[Any, dict[str, Any]] = {}
    for metric in given.get("metrics", ()):
        rows.setdefault(metric.step, {})[metric.key] = metric.value
    return rows
