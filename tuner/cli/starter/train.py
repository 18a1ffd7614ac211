"""Classifies points on three spirals. Replace the data and the model with your own."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import tuner


@tuner.cached  # runs once in a sweep, and not in every trial
def spirals(count: int, seed: int) -> TensorDataset:
    generator = torch.Generator().manual_seed(seed)
    labels, radius = torch.arange(count) % 3, torch.rand(count, generator=generator)
    angle = 7 * radius + labels * 2 * torch.pi / 3 + 0.3 * torch.randn(count, generator=generator)
    return TensorDataset(3 * radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1), labels)


def build_model(params: dict[str, Any]) -> nn.Module:
    width = params["width"]
    return nn.Sequential(
        nn.Linear(2, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 3)
    )


def train(trial: tuner.Trial) -> None:
    loader = DataLoader(spirals(2048, seed=0), batch_size=trial.params["batch_size"], shuffle=True)
    validation = DataLoader(spirals(512, seed=1), batch_size=256)
    model = build_model(trial.params).to(trial.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=trial.params["lr"])
    trial.track(model=model, optimizer=optimizer)  # what `tuner download` and `load` give

    def score(batch: list[Tensor]) -> dict[str, Tensor]:
        points, labels = batch
        return {"accuracy": model(points).argmax(1) == labels}

    for step in trial.steps(loader, epochs=trial.params["epochs"]):
        for points, labels in step.shards():  # this worker's part of the batch
            step.backward(cross_entropy(model(points), labels))
        optimizer.step()  # gradients are now those of the whole batch
        if step.ends_epoch:
            trial.report(trial.evaluate(validation, score), loss=step.loss)
