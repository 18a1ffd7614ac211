"""The trial that chaos.py disturbs: dropout, BatchNorm, shuffling, Adam, and a report at every tenth step."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader, TensorDataset

import tuner
from tuner.training.state import checkpoints


def train(trial: tuner.Trial) -> None:
    x = torch.randn(100, 4)
    loader = DataLoader(TensorDataset(x, x.sum(1, keepdim=True)), batch_size=16, shuffle=True)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=trial.params["lr"])
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(loader, steps=40):
        for inputs, targets in step.shards():
            step.backward(mse_loss(model(inputs), targets))
        optimizer.step()
        if step.index % 10 == 9:
            trial.report(loss=step.loss)
        if Path(trial.params["slow"]).exists():
            time.sleep(2 if _joiners_fault(trial) else 0.03)


def train_and_save_often(trial: tuner.Trial) -> None:
    """So that faults fall between checkpoints and in them, as they would in a long trial."""
    checkpoints._LEAST_SECONDS_BETWEEN = 0.3
    if (fault := _joiners_fault(trial)) and not trial._worker.job.leads:
        if fault == "joiner is killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "joiner hangs":
            signal.pause()
        raise OSError("this joiner fails in its set-up")
    train(trial)


def _joiners_fault(trial: tuner.Trial) -> str | None:
    with suppress(KeyError, FileNotFoundError):
        return Path(trial.params["joiner"]).read_text()
    return None
