"""A trial of Elastic Tuner whose steps sleep for a curve's cost."""

import time

import torch
from torch.utils.data import DataLoader

import tuner
from lcbench.runs import EPOCHS, Run

SHARDS, _STEPS_IN_AN_EPOCH = 4, 3


def train(trial: tuner.Trial) -> None:
    run = Run(**trial.params["run"])
    seconds, accuracies = run.curve(trial.params)
    serial = (SHARDS / trial.params["speed_up"] - 1) / (SHARDS - 1)  # the part that workers cannot share
    weight = trial.track(weight=torch.zeros((), requires_grad=True)).weight
    for step in trial.steps(DataLoader(range(SHARDS * _STEPS_IN_AN_EPOCH), SHARDS), epochs=EPOCHS):  # type: ignore[arg-type]
        own = 0.0
        for _ in step.shards():
            step.backward(weight + 1)
            own += 1 / SHARDS
        time.sleep(seconds / _STEPS_IN_AN_EPOCH * (serial + (1 - serial) * own))
        if step.ends_epoch:
            run.note(accuracies[step.epoch], seconds)
            trial.report(accuracy=accuracies[step.epoch])
