"""A script that is written for W&B. It knows nothing of Elastic Tuner."""

import torch
import wandb
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy

defaults = {"epochs": 9, "width": 32, "optimizer": {"lr": 0.01, "momentum": 0.9}}

with wandb.init(project="digits", config=defaults) as run:
    config = run.config
    torch.manual_seed(0)
    digits = load_digits()
    images, labels = torch.tensor(digits.data / 16, dtype=torch.float32), torch.tensor(digits.target)
    model = nn.Sequential(nn.Linear(64, config.width), nn.ReLU(), nn.Linear(config.width, 10))
    optimizer = torch.optim.SGD(model.parameters(), **config.optimizer)

    best = 0.0
    for epoch in range(config.epochs):
        for batch in torch.randperm(1400).split(50):
            optimizer.zero_grad()
            loss = cross_entropy(model(images[batch]), labels[batch])
            loss.backward()
            optimizer.step()
        wandb.log({"epoch": epoch, "train": {"loss": loss}}, commit=False)

        with torch.no_grad():
            accuracy = (model(images[1400:]).argmax(1) == labels[1400:]).float().mean().item()
        wandb.log({"val_acc": accuracy})
        print(f"epoch={epoch} val_acc={accuracy!r}")
        best = max(best, accuracy)
    run.summary["best_acc"] = best
