"""The training functions that are timed. Each reports clock readings, taken when the device is idle."""

import itertools
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from tuner.gpu_check import models
from tuner.training.trial import Trial

_BATCHES_PER_EPOCH = 1000


class _Images(Dataset[Any]):
    """Serves slices of one batch in pinned memory, so that loading does not hide the step's own time."""

    def __init__(self, batch_size: int, side: int, is_pinned: bool) -> None:
        tensors = torch.randint(256, (batch_size, 3, side, side), dtype=torch.uint8), torch.arange(batch_size)
        self._pixels, self._labels = (each.pin_memory() if is_pinned else each for each in tensors)
        self._labels %= models.CLASSES

    def __len__(self) -> int:
        return len(self._labels) * _BATCHES_PER_EPOCH

    def __getitems__(self, indices: list[int]) -> tuple[Tensor, Tensor]:
        rows = slice(first := indices[0] % len(self._labels), first + len(indices))
        return self._pixels[rows], self._labels[rows]


class _Training:
    """What the plain loop and the trial's loop have in common."""

    def __init__(self, trial: Trial) -> None:
        self._trial, params = trial, trial.params
        self._on_gpu = trial.device.type == "cuda"
        width, side = params["width"], params["side"]
        model = (
            models.cnn(width) if params["model"] == "cnn" else models.resnet(width, large_images=side > 64)
        )
        self.model = model.to(trial.device)
        self.optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
        images = _Images(params["batch_size"], side, self._on_gpu)
        self.loader = DataLoader(images, params["batch_size"], collate_fn=tuple)

    def loss(self, pixels: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(pixels.device.type, torch.bfloat16, self._trial.params["precision"] == "bf16"):
            return nn.functional.cross_entropy(self.model(pixels / 255), labels)

    def clock(self) -> float:
        if self._on_gpu:
            torch.cuda.synchronize()
        return time.monotonic()

    def step_ended(self, index: int, **metrics: float) -> None:
        """Report after every `window` steps. Within a window, the host may run ahead of the GPU."""
        params = self._trial.params
        if (index + 1) % params["window"] == 0:
            if index + 1 == params["window"] and "meet_in" in params:
                _wait_for_other_trials(Path(params["meet_in"]), self._trial.number, params["trials"])
            peak = torch.cuda.max_memory_allocated() if self._on_gpu else 0
            self._trial.report(metrics, clock=self.clock(), peak_bytes=peak)


def plain(trial: Trial) -> None:
    training = _Training(trial)
    for index, batch in enumerate(itertools.islice(training.loader, trial.params["steps"])):
        training.optimizer.zero_grad()
        training.loss(*(each.to(trial.device, non_blocking=True) for each in batch)).backward()
        training.optimizer.step()
        training.step_ended(index)


def elastic(trial: Trial) -> None:
    training = _Training(trial)
    trial.track(model=training.model, optimizer=training.optimizer)
    for step in trial.steps(training.loader, steps=trial.params["steps"]):
        began = time.monotonic()
        for shard in step.shards():
            step.backward(training.loss(*shard))
        training.optimizer.step()
        training.step_ended(step.index, began=began)


def _wait_for_other_trials(folder: Path, number: int, trials: int) -> None:
    (folder / str(number)).touch()
    deadline = time.monotonic() + 60
    while len(list(folder.iterdir())) < trials:
        if time.monotonic() > deadline:
            raise TimeoutError("another trial did not start")
        time.sleep(0.001)
