"""YAHPO Gym's model of LCBench, and a server that answers trials with its curves."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Listener
from pathlib import Path

import numpy as np
import onnxruntime

from lcbench.runs import EPOCHS, SPACE

_RANDOM_CONFIGURATIONS = 1000
_TARGET_QUANTILE = 0.95


class Surrogate:
    def __init__(self, folder: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._model = onnxruntime.InferenceSession(folder / "model.onnx", options)
        self.cost_and_target = cache(self._cost_and_target)

    def curve(self, task: int, values: Sequence[float]) -> tuple[float, list[float]]:
        """The model's first epoch is before any training, and its times are not quite monotonic."""
        inputs = np.array([[epoch, *values] for epoch in range(2, EPOCHS + 2)], np.float32)
        (outputs,) = self._model.run(None, {"x_cat": np.full((EPOCHS, 1), task, np.int32), "x_cont": inputs})
        return float(outputs[-1, 0]) / EPOCHS, outputs[:, 1].tolist()

    def serve(self) -> str:
        """Returns the server's address. No tuner then loads the model in each of its processes."""

        def answer() -> None:
            while True:
                with suppress(EOFError, OSError), listener.accept() as trial:
                    trial.send(self.curve(*trial.recv()))

        listener = Listener(family="AF_UNIX", backlog=128)
        threading.Thread(target=answer, daemon=True).start()
        return str(listener.address)

    def _cost_and_target(self, task: int) -> tuple[float, float]:
        """Of random configurations: the median seconds of an epoch, and the accuracy that 5% reach."""
        rng, columns = np.random.default_rng(0), []
        for low, high, is_log, is_whole in SPACE.values():
            shares = rng.random(_RANDOM_CONFIGURATIONS)
            values = low * (high / low) ** shares if is_log else low + shares * (high - low)
            columns.append(values.round() if is_whole else values)
        seconds, curves = zip(*(self.curve(task, row) for row in zip(*columns, strict=True)), strict=True)
        return float(np.median(seconds)), float(np.quantile(np.max(curves, axis=1), _TARGET_QUANTILE))
