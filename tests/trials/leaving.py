"""Ways to leave the step loop early, and to switch a model's mode inside it."""

from itertools import islice

import torch
from torch import nn

import habits


def set_up(trial, dropout=0.0):
    model = nn.Sequential(habits.mlp(), nn.Dropout(dropout)) if dropout else nn.Sequential(nn.Linear(1, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    trial.track(model=model, optimizer=optimizer)

    def update(step):
        for x, _ in step.shards():
            step.backward(model(x if dropout else x.flatten(1)[:, :1]).square().mean())
        optimizer.step()

    return model, update, trial.steps(habits.shuffled(), steps=9)


class Bar:
    """Like tqdm, it holds what it iterates over."""

    def __init__(self, items):
        self.items = items

    def __iter__(self):
        for item in self.items:
            yield item, "and a count"


def finish(trial, model):
    print("after the loop")
    trial.report(weight=model[0].weight)


def directly(trial):
    model, update, *steps = set_up(trial)
    for step in steps.pop():
        update(step)
        if step.index == 5:
            break
    finish(trial, model)


def from_a_variable(trial):
    model, update, steps = set_up(trial)
    for step in steps:
        update(step)
        if step.index == 5:
            break
    finish(trial, model)


def from_a_bar(trial):
    model, update, *steps = set_up(trial)
    bar = Bar(steps.pop())
    for step, _ in bar:
        update(step)
        if step.index == 5:
            break
    finish(trial, model)


def from_enumerate(trial):
    model, update, steps = set_up(trial)
    counted = enumerate(steps)
    for _, step in counted:
        update(step)
        if step.index == 5:
            break
    finish(trial, model)


def in_phases(trial):
    _, update, steps = set_up(trial)
    for step in islice(steps, 2):
        update(step)
    for _ in range(3):
        for step, _ in Bar(steps):
            update(step)
            if step.index % 2:
                break
    trial.report(last=step.index)


def with_its_own_test(trial):
    model, update, steps = set_up(trial, trial.params["dropout"])
    for step in steps:
        if trial.params["restores"]:
            model.train()
        update(step)
        model.eval()
