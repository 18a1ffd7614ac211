"""Trials whose speed, scores and failures are whatever a test needs."""

import copy
import os
import time
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader, TensorDataset


def loader(batch_size=8):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(32, 3, generator=generator)
    return DataLoader(TensorDataset(x, x @ torch.tensor([[1.0], [-2.0], [3.0]])), batch_size, shuffle=True)


def train(trial):
    """Until the file `go` exists, each shard takes a while: so it lasts, and more workers help.

    With `crowded`, a worker is the slower, the fewer shards it holds: so they hurt.
    """
    params = trial.params
    model = nn.Sequential(nn.Dropout(0.1), nn.Linear(3, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.5)
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(loader(), steps=params.get("steps", 250)):
        shards = 0
        for x, y in step.shards():
            step.backward(mse_loss(model(x), y))
            shards += 1
        if params.get("go") and not Path(params["go"]).exists():
            time.sleep(0.2 / shards if params.get("crowded") else 0.03 * shards)
            time.sleep(3 if step.index > 200 else 0)  # so that it outlasts a test on a slow machine
        optimizer.step()
        if step.index % 100 == 0:
            trial.report(loss=step.loss)


def forgetful(trial):
    """It does not track its average, its schedule or its best loss, and is slow until `go` exists."""
    model, best = nn.Linear(3, 1), float("inf")
    optimizer, average = torch.optim.SGD(model.parameters(), lr=0.01), copy.deepcopy(model)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 250)
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(loader(), steps=250):
        for x, y in step.shards():
            step.backward(mse_loss(model(x), y))
            if not Path(trial.params["go"]).exists():
                time.sleep(0.03 if step.index < 200 else 1)
        optimizer.step()
        schedule.step()
        average.weight.data.lerp_(model.weight.data, 0.02)
        best = min(best, step.loss)
    trial.report(best=best, average=average.weight.sum())


def counted(trial):
    """As `train`, but it counts its steps with `enumerate`, whose position no checkpoint can hold."""
    model = nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    trial.track(model=model, optimizer=optimizer)
    for number, step in enumerate(trial.steps(loader(), steps=trial.params.get("steps", 250))):
        for x, y in step.shards():
            step.backward(mse_loss(model(x), y))
            if not Path(trial.params["go"]).exists():
                time.sleep(0.03 if step.index < 200 else 1)
        optimizer.step()
        if number == 0:
            trial.save("best.json", {"step": step.index})
    trial.report(loss=step.loss)


def evolve(trial):
    params = trial.params
    model = nn.Linear(3, 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=params["lr"])
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, step_size=4, gamma=0.5)
    trial.track(model=model, optimizer=optimizer, schedule=schedule)
    for step in trial.steps(loader(), epochs=3):
        for x, y in step.shards():
            step.backward(mse_loss(model(x), y))
        rate = optimizer.param_groups[0]["lr"]
        optimizer.step()
        schedule.step()
        if step.ends_epoch:
            loss = trial.evaluate(loader(32), lambda batch: {"loss": (model(batch[0]) - batch[1]) ** 2})
            trial.report(loss, rate=rate, asked=params["lr"] * 0.5**step.epoch)


def bowl(trial):
    trial.report(loss=(trial.params["x"] - 0.7) ** 2)


def flaky(trial):
    """Fails in its first `failures` processes."""
    folder = Path(trial.params["folder"], str(trial.number))
    folder.mkdir(exist_ok=True)
    (folder / str(os.getpid())).touch()
    if len(list(folder.iterdir())) <= trial.params["failures"]:
        raise ConnectionError("the data server is away")
    trial.report(score=1)


def wait_or_loop(trial):
    if trial.params["loops"]:
        train(trial)
    else:
        time.sleep(600)


def queue_up(trial):
    """Trial 0 trains. Each of the others waits for a file with its number, or for `go`."""
    if trial.number == 0:
        train(trial)
    go = Path(trial.params["go"])
    while trial.number and not (go.exists() or go.with_name(str(trial.number)).exists()):
        time.sleep(0.01)


def until_told(trial):
    if trial.params["fails"]:
        raise ValueError("<b>told to</b>")
    print("set up")
    train(trial)
    print("done")
