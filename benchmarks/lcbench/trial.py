"""A trial of Elastic Tuner whose steps sleep for a curve's cost."""

import time

import torch
from torch.utils.data import DataLoader, TensorDataset

import tuner
from lcbench.runs import EPOCHS, Run

_SHARDS, _BATCH_SIZE, _STEPS_IN_AN_EPOCH = 4, 8, 3


def train(trial: tuner.Trial) -> None:
    run = Run(**trial.params["run"])
    seconds, accuracies = run.curve(trial.params)
    serial = (_SHARDS / trial.params["speed_up"] - 1) / (_SHARDS - 1)  # the part that workers cannot share
    weight = trial.track(weight=torch.zeros((), requires_grad=True)).weight
    places = TensorDataset(torch.arange(_BATCH_SIZE).repeat(_STEPS_IN_AN_EPOCH))
    for step in trial.steps(DataLoader(places, _BATCH_SIZE), epochs=EPOCHS):
        own = []
        for (shard,) in step.shards():
            step.backward(weight + 1)
            own += shard.tolist()
        time.sleep(seconds / _STEPS_IN_AN_EPOCH * (serial + (1 - serial) * len(own) / _BATCH_SIZE))
        if step.ends_epoch:
            if trial._worker.job.leads:  # every worker runs this loop
                run.note(accuracies[step.epoch], seconds)
            trial.report(accuracy=accuracies[step.epoch])
