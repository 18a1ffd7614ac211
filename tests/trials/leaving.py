"""Ways to leave the step loop early, and to switch a model's mode inside it."""

from itertools import islice

import torch
from torch import nn
from tqdm import tqdm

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


def from_enumerate_in_a_bar(trial):
    model, update, steps = set_up(trial)

    def show():
        bar.set_description("training")

    for _, step in (bar := tqdm(enumerate(steps), disable=True)):
        update(step)
        show()
        if step.index == 5:
            break
    finish(trial, model)
    bar.close()


def from_a_helper(trial):
    def fit(counted):
        for _, step in counted:
            update(step)
            if step.index == 5:
                return

    model, update, steps = set_up(trial)
    counted = enumerate(steps)
    fit(counted)
    finish(trial, model)


def fit_until(last, items, update, then):
    for step in items:
        update(step := step[1] if isinstance(step, tuple) else step)
        if step.index == last:
            break
    then()


def all_in_a_helper(trial):
    model, update, steps = set_up(trial)
    fit_until(5, steps, update, lambda: finish(trial, model))


def twice_in_a_helper(trial):
    model, update, steps = set_up(trial)
    counted = enumerate(steps)
    fit_until(1, counted, update, lambda: None)
    fit_until(5, counted, update, lambda: finish(trial, model))


def from_a_generator(trial):
    model, update, *steps = set_up(trial)
    numbered = ((step.index, step) for step in steps.pop())
    for index, step in numbered:
        update(step)
        if index == 5:
            break
    finish(trial, model)


def at_the_end_of_zip(trial):
    model, update, steps = set_up(trial)
    counted = zip(range(6), steps, strict=False)
    for _, step in counted:
        update(step)
    finish(trial, model)


def after_several_breaks(trial):
    model, update, steps = set_up(trial)
    counted = enumerate(steps)
    for _ in range(2):
        for index, step in counted:
            update(step)
            if index % 2:
                break
    rest = Bar(counted)
    for _, ((_, step), _) in zip(
        range(2),
        rest,
        strict=False,
    ):
        try:
            raise KeyError
        except KeyError:
            update(step)
    finish(trial, model)


def from_an_object(trial):
    class Run:
        def epoch(self):
            for index, step in self.counted:
                update(step)
                if index % 2:
                    break

    run = Run()
    model, update, steps = set_up(trial)
    run.counted = enumerate(steps)
    for _ in range(3):
        run.epoch()
    finish(trial, model)


def after_next(trial):
    model, update, steps = set_up(trial)
    for _ in range(6):
        update(next(steps))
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
