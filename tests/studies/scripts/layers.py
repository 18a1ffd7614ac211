"""PyTorch, with a loop over layers, and pruning."""

import optuna
import torch
from torch import nn

EPOCHS = 4
POINTS = torch.randn(256, 8, generator=torch.Generator().manual_seed(0))
LABELS = (POINTS[:, 0] * POINTS[:, 1] > 0).long()


def build(trial):
    layers, width = [], 8
    for index in range(trial.suggest_int("depth", 1, 3)):
        following = trial.suggest_int(f"width_{index}", 4, 4 * width)
        layers += [nn.Linear(width, following), trial.suggest_categorical("activation", [nn.ReLU, nn.Tanh])()]
        width = following
    return nn.Sequential(*layers, nn.Linear(width, 2))


def objective(trial):
    torch.manual_seed(0)
    model = build(trial)
    kind = getattr(torch.optim, trial.suggest_categorical("optimizer", ["Adam", "SGD"]))
    optimizer = kind(model.parameters(), lr=trial.suggest_float("lr", 1e-4, 1e-1, log=True))
    for epoch in range(EPOCHS):
        for points, labels in zip(POINTS[:192].split(32), LABELS[:192].split(32), strict=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(points), labels).backward()
            optimizer.step()
        with torch.no_grad():
            loss = nn.functional.cross_entropy(model(POINTS[192:]), LABELS[192:])
        trial.report(loss, epoch)
        if trial.should_prune():
            raise optuna.exceptions.TrialPruned
    return loss


if __name__ == "__main__":
    study = optuna.create_study()
    study.optimize(objective, n_trials=6, timeout=600)
    print(build(study.best_trial))
