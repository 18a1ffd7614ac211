"""Trials whose learning curves follow from their parameters."""

import math
import os
import random
import time
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import mse_loss

from paced import loader


def train(trial):
    """Reports `curve`, or `x` with noise. With `jitter`, it takes a time that no seed determines."""
    params = trial.params
    model = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.1), nn.Linear(4, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=params.get("lr", 0.01))
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(loader(16), epochs=params["epochs"]):
        for x, y in step.shards():
            step.backward(mse_loss(model(x), y))
        optimizer.step()
        if params.get("jitter"):
            time.sleep(random.SystemRandom().uniform(0, params["jitter"]))
        if step.ends_epoch:
            curve = params.get("curve")
            score = curve[step.epoch] if curve else -abs(params.get("x", 0) - 0.7) + random.gauss(0, 0.05)
            trial.report(score=score)
            trial.report(rate=optimizer.param_groups[0]["lr"], loss=step.loss)
            if params.get("writes"):
                Path("epoch.txt").write_text(str(step.epoch))
    if params.get("spoils"):
        nn.init.zeros_(model[0].weight)
    if "afterwards" in params:
        trial.report(score=params["afterwards"])


def replicas(trial):
    """Its best report is in step 6. With `evaluates`, that is of what `trial.evaluate` sees."""
    model = nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(loader(), steps=9):
        for x, y in step.shards():
            step.backward(mse_loss(model(x), y))
        trial.evaluate(loader(8), lambda _: {"average": 0})  # the update outdates it
        optimizer.step()
        seen = {"average": model.bias.item()}
        if trial.params["evaluates"]:
            seen = trial.evaluate(loader(8), lambda _: {"average": model.bias.item()})
        trial.report(seen, own=model.bias, score=-abs(step.index - 5))


def untracked(trial):
    """It tracks only its model, and reports each setting that a parameter has given."""
    params = trial.params
    model = nn.Sequential(nn.Dropout(params["rate"]), nn.Linear(3, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=params["rate"], weight_decay=params["rate"])
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, params["steps"])
    noise, scale, last_loss = params["rate"], torch.tensor(params["rate"]), math.nan
    settings = {"margin": params["rate"], "decayed": params["rate"], "steps": 0}
    trial.track(model=model)
    for step in trial.steps(loader(), steps=params["steps"]):
        for x, y in step.shards():
            step.backward(mse_loss(model(x + noise), y) * scale)
        group = optimizer.param_groups[0]
        trial.report(settings, lr=group["lr"], weight_decay=group["weight_decay"], noise=noise, scale=scale)
        trial.report(dropout=model[0].p, last_loss=last_loss)
        optimizer.step()
        schedule.step()
        noise, last_loss, model[0].p = noise / 2, step.loss, model[0].p / 2
        scale /= 2
        settings["decayed"] /= 2
        settings["steps"] += 1


def trade_off(trial):
    size = trial.params["size"]
    trial.report(score=math.sin(size) + size + trial.repeat / 10, latency=size**2, size=size)


def broken(trial):
    if trial.params["x"] == 2 and not os.path.exists("mended"):  # noqa: PTH110
        raise ValueError("x cannot be 2")
    trial.report(score=trial.params["x"])
