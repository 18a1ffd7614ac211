"""Trains a compiled model, for which the image needs a C++ compiler."""

import os
from pathlib import Path

import torch
from torch.utils.data import DataLoader


def train(trial):
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache = f"/tmp/compiled-{trial.number}"
    model = torch.nn.Linear(4, 1).to(trial.device)
    optimizer = torch.optim.SGD(model.parameters(), trial.params["lr"])
    loss_of = torch.compile(lambda inputs: model(inputs).square().mean())
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(DataLoader(torch.randn(64, 4), batch_size=16), epochs=2):
        for inputs in step.shards():
            step.backward(loss_of(inputs))
        optimizer.step()
        trial.report(loss=step.loss)
    trial.report(uid=os.getuid(), compiled=int(any(Path(cache).rglob("*.so"))))
