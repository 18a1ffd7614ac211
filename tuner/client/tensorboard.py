"""Writes a trial as a TensorBoard run."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from tuner.client import rows
from tuner.errors import TunerError
from tuner.metrics import Report

_SUFFIX = ".tuner"
_MAX_FLOAT32 = 3.4028234e38


def write_run(folder: Path, trial: Mapping[str, Any], reports: Sequence[Report]) -> None:
    """An earlier export in the folder is replaced. Other files stay."""
    try:
        from tensorboardX import FileWriter, summary
        from tensorboardX.proto.summary_pb2 import Summary
    except ModuleNotFoundError:
        raise TunerError("this needs tensorboardX: install elastic-tuner with its [notebook] extra") from None
    folder.mkdir(parents=True, exist_ok=True)
    for earlier in folder.glob(f"events.out.tfevents.*{_SUFFIX}"):
        earlier.unlink()
    params = {name.removeprefix("params."): value for name, value in rows.flatten("params", trial["params"])}
    shown = {n: v if isinstance(v, bool | int | float | str) else json.dumps(v) for n, v in params.items()}
    has_steps = any(step for step, _ in reports)
    with closing(FileWriter(str(folder), filename_suffix=_SUFFIX)) as writer:
        # Only the session is written. TensorBoard then finds the columns in all runs, and not in one of them.
        for part in summary.hparams(shown, {})[1:]:
            writer.add_summary(part)
        for index, (step, metrics) in enumerate(reports):
            values = [Summary.Value(tag=name, simple_value=_fitted(value)) for name, value in metrics.items()]
            writer.add_summary(Summary(value=values), step if has_steps else index)


def _fitted(value: float) -> float:
    return math.copysign(math.inf, value) if abs(value) > _MAX_FLOAT32 else value
