"""The trial in the stored homes. Its arithmetic is exact, so it gives the same bits on any processor."""

import os
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader


def train(trial):
    model = torch.nn.Linear(1, 1, bias=False, dtype=torch.float64)
    torch.nn.init.zeros_(model.weight)
    optimizer = torch.optim.SGD(model.parameters(), lr=trial.params["lr"], momentum=0.5)
    state = trial.track(model=model, optimizer=optimizer, order=0)
    loader = DataLoader(torch.arange(32, dtype=torch.float64)[:, None], batch_size=8, shuffle=True)
    for step in trial.steps(loader, epochs=3):
        for x in step.shards():
            step.backward((model(x) * torch.randint(4, x.shape)).mean())
        optimizer.step()
        state.order = state.order * 3 + int(torch.randint(3, ()))
        trial.report(weight=model.weight.item(), order=state.order)
        while (trial.number, step.index) == (1, 5) and Path(os.environ.get("HOLD", "/nowhere")).exists():
            time.sleep(0.05)
