"""A trial with everything that tends to make a resized run differ."""

import os
import random
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset, get_worker_info


class Noisy(Dataset):
    """Augments from all three global generators, and needs `worker_init_fn` in a loader process."""

    def __init__(self, size):
        generator = torch.Generator().manual_seed(size)
        self.images = torch.randn(size, 1, 4, 4, generator=generator)
        self.labels = torch.randint(3, (size,), generator=generator)
        self.opened = False

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        assert self.opened or get_worker_info() is None
        noise = torch.randn(1, 4, 4) * random.random() * np.random.rand()
        return self.images[index] + noise, self.labels[index]


def open_dataset(worker_id):
    get_worker_info().dataset.opened = True


def network():
    return nn.Sequential(
        nn.Conv2d(1, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(64, 3),
    )


def train(trial):
    params = trial.params
    gate = Gate(params.get("gate"), trial.number)
    processes = params.get("processes", 0)
    dataset = Noisy(params.get("size", 50))
    dataset.opened = params.get("no_init", False)
    loader = DataLoader(
        dataset,
        batch_size=params.get("batch_size", 8),
        shuffle=True,
        num_workers=processes,
        worker_init_fn=None if dataset.opened else open_dataset,
        persistent_workers=bool(processes and params.get("persistent")),
    )
    validation = DataLoader(Noisy(23), batch_size=5)
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), lr=params.get("lr", 0.01))
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, step_size=3, gamma=0.99)
    losses = []
    state = trial.track(model=model, optimizer=optimizer, schedule=schedule, best=0.0, losses=losses)

    def score(batch):
        return {"accuracy": model(batch[0]).argmax(1) == batch[1], "noise": torch.rand(len(batch[1]))}

    trial.report(trial.evaluate(validation, score))
    gate.note("set-up")
    for step in trial.steps(loader, epochs=params.get("epochs", 2)):
        for images, labels in step.shards():
            logits = model(images)
            loss = cross_entropy(logits, labels)
            step.backward(loss)
            step.record(correct=logits.argmax(1) == labels)
            gate.note(f"shard {step.index}")
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5 + random.random())
        optimizer.step()
        schedule.step()
        losses.append(step.loss)
        trial.report(loss=step.loss, last_shard=loss, norm=norm, total=sum(losses), **step.metrics)
        if step.ends_epoch:
            scores = trial.evaluate(validation, score)
            state.best = max(state.best, scores["accuracy"])
            trial.report(scores, best=state.best)
        gate.wait(step.index + 1)
    trial.report(trial.evaluate(validation, score), after_loop=torch.rand(()))


class Gate:
    """Lets a test see which process does what, and hold a trial at the end of any step."""

    def __init__(self, folder, number):
        self.folder = folder and Path(folder, str(number))
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)

    def note(self, what):
        if self.folder:
            with (self.folder / "notes").open("a") as notes:
                notes.write(f"{os.getpid()} {what}\n")

    def wait(self, steps):
        if self.folder:
            self.note(f"gate {steps}")
            while not (self.folder / "open").exists() and not (self.folder / f"pass-{steps}").exists():
                time.sleep(0.005)
