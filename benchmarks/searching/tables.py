"""Reads tables of learning curves, which have a row for each configuration and a column for each report."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_TARGET_QUANTILE = 0.99
_NAN = 65535

_LCBENCH_ROWS, _LCBENCH_TASKS, _LCBENCH_EPOCHS = 1000, 35, 51
# In the order of the model's inputs: the bounds, whether the scale is logarithmic, and whether it is whole.
_LCBENCH_SPACE = {
    "batch_size": (16, 512, True, True),
    "learning_rate": (1e-4, 0.1, True, False),
    "momentum": (0.1, 0.99, False, False),
    "weight_decay": (1e-5, 0.1, False, False),
    "num_layers": (1, 5, False, True),
    "max_units": (64, 1024, True, True),
    "max_dropout": (0.0, 1.0, False, False),
}


@dataclass(frozen=True, eq=False)
class Table:
    """A higher score is better, so a loss is negated. Time is counted in the reports of a median row."""

    family: str
    name: str
    points: Array  # each parameter is from 0 to 1
    scores: Array
    costs: Array  # of one report

    @property
    def reports(self) -> int:
        return int(self.scores.shape[1])

    @cached_property
    def finals(self) -> Array:
        """In ascending order."""
        return np.sort(np.nan_to_num(self.scores[:, -1], nan=-np.inf))

    @cached_property
    def target(self) -> float:
        """The score that the best 1% of the rows end with."""
        return float(np.quantile(self.finals, _TARGET_QUANTILE))

    def share_better(self, final: float) -> float:
        """Of the rows, those that end with a better score."""
        return float(np.mean(self.finals > final))


def read(folder: Path) -> list[Table]:
    """Each `.npz` file is a family of tasks, and so is LCBench's `model.onnx`."""
    found = [table for file in sorted(folder.glob("*.npz")) for table in _stored(file)]
    return found + [table for file in folder.glob("model.onnx") for table in _lcbench(file)]


def _stored(file: Path) -> Iterator[Table]:
    with np.load(file) as arrays:
        for task in sorted(key.removesuffix("/y") for key in arrays if key.endswith("/y")):
            codes, sign = arrays[f"{task}/y"], {"max": 1, "min": -1}[str(arrays[f"{task}/goal"])]
            scores = np.where(codes == _NAN, np.nan, sign * codes.astype(float) * arrays[f"{task}/step"])
            points = arrays[f"{task}/x" if f"{task}/x" in arrays else "x"].astype(float)
            costs = arrays.get(f"{task}/cost", np.ones(len(codes))).astype(float)
            yield Table(file.stem, task, points, scores, costs)


def _lcbench(file: Path) -> Iterator[Table]:
    """Rows are drawn at random. The model's first epoch is before any training, so it is left out."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(file, options)
    points = np.random.default_rng(0).random((_LCBENCH_ROWS, len(_LCBENCH_SPACE)))
    columns = [np.tile(np.arange(2, _LCBENCH_EPOCHS + 2), _LCBENCH_ROWS)]
    for shares, (low, high, is_log, is_whole) in zip(points.T, _LCBENCH_SPACE.values(), strict=True):
        values = low * (high / low) ** shares if is_log else low + shares * (high - low)
        columns.append(np.repeat(values.round() if is_whole else values, _LCBENCH_EPOCHS))
    inputs = np.column_stack(columns).astype(np.float32)
    for task in range(1, _LCBENCH_TASKS + 1):
        (outputs,) = model.run(None, {"x_cat": np.full((len(inputs), 1), task, np.int32), "x_cont": inputs})
        seconds, accuracies = outputs[:, :2].astype(float).T.reshape(2, _LCBENCH_ROWS, _LCBENCH_EPOCHS)
        yield Table("lcbench", str(task), points, accuracies, seconds[:, -1] / np.median(seconds[:, -1]))
