"""The training functions whose runs are compared. Each reports a hash of its model after every step."""

import os
import signal
from contextlib import suppress
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from tuner.gpu_check import models
from tuner.training.state import hashes
from tuner.training.trial import Trial

_PADDING = -100


def train(trial: Trial) -> None:
    params, kind = trial.params, trial.device.type
    model, loader = _model_and_loader(params["model"], is_small=kind == "cpu")
    model.to(trial.device)
    optimizer = (
        torch.optim.SGD(model.parameters(), 0.02, momentum=0.9, weight_decay=1e-4)
        if params["model"] == "resnet"
        else torch.optim.AdamW(model.parameters(), 1e-3)
    )
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)
    trial.track(model=model, optimizer=optimizer, schedule=schedule)

    def scores(inputs: Tensor) -> Any:
        with torch.autocast(kind, torch.bfloat16, enabled=params["precision"] == "bf16"):
            return model(inputs).flatten(0, -2).float()

    for step in trial.steps(loader, steps=params["steps"]):
        for inputs, targets in step.shards():
            predicted, labels = scores(inputs), targets.flatten()
            tokens = (labels != _PADDING).sum() if params["model"] == "transformer" else None
            step.backward(nn.functional.cross_entropy(predicted, labels), weight=tokens)
            step.record(accuracy=predicted.argmax(1) == labels)
            if step.index == params.get("crash_at"):
                _crash_once()
        optimizer.step()
        schedule.step()
        metrics = trial.evaluate(loader, lambda batch: {"score": scores(batch[0])}) if step.ends_epoch else {}
        trial.report(metrics | step.metrics, loss=step.loss, weights=_hash(model))


def train_plainly(trial: Trial) -> None:
    """A loop that knows nothing of workers, for `elastic`."""
    params, kind = trial.params, trial.device.type
    model, loader = _model_and_loader(params["model"], is_small=kind == "cpu")
    optimizer = torch.optim.AdamW(model.to(trial.device).parameters(), 1e-3)
    for inputs, targets in islice(chain.from_iterable(repeat(loader)), params["steps"]):
        with torch.autocast(kind, torch.bfloat16, enabled=params["precision"] == "bf16"):
            scores = model(inputs.to(trial.device)).flatten(0, -2).float()
        loss = nn.functional.cross_entropy(scores, targets.to(trial.device).flatten(), reduction="sum")
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        trial.report(loss=loss.item(), weights=_hash(model))


def _hash(model: nn.Module) -> int:
    return int((hashes.digest({"model": model}) or "")[:12], 16)


def _model_and_loader(name: str, is_small: bool) -> tuple[nn.Module, DataLoader[Any]]:
    batch_size = 8 if is_small else 64
    samples = 4 * batch_size + 5  # the last batch of an epoch is too short for three workers
    if name == "transformer":
        width, layers, length = (8, 1, 6) if is_small else (128, 2, 128)
        tokens = torch.randint(models.TOKENS, (samples, length + 1))
        # Half the rows are all padding, so that some shards have no token to learn from.
        is_padding = torch.arange(length) >= torch.randint(-length, length, (samples, 1))
        data = tokens[:, :-1], tokens[:, 1:].masked_fill(is_padding, _PADDING)
        model: nn.Module = models.Transformer(width, layers, length)
    else:
        side = 6 if is_small else 32
        data = torch.randn(samples, 3, side, side), torch.randint(models.CLASSES, (samples,))
        if name == "cnn":
            model = models.cnn(4 if is_small else 32)
        else:
            model = models.resnet(4, blocks=1, stages=2) if is_small else models.resnet(16)
    return model, DataLoader(TensorDataset(*data), batch_size, shuffle=True, pin_memory=not is_small)


def _crash_once() -> None:
    """Kill the first worker that gets here, while its backward pass may still be running on the GPU."""
    with suppress(FileExistsError):
        Path("crashed").touch(exist_ok=False)
        os.kill(os.getpid(), signal.SIGKILL)
