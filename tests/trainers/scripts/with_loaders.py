"""A Lightning script with many kinds of training data. It notes each batch, and draws in each step."""

import json
import random
import sys

import lightning.pytorch as pl
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

kind = json.loads(sys.argv[1])["kind"]
shared = random.Random(1)


def noise():
    return random.random() + np.random.random() + torch.rand(()).item()


class Numbers(Dataset):
    def __init__(self, count=8):
        self.count, self.loaded, self.own = count, 0, np.random.default_rng(0)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        print("loading")
        self.loaded += 1
        return index * 1000 + self.loaded + noise() + self.own.random() + shared.random()


class Order:
    """It shuffles in place, so each epoch's order follows from the one before."""

    def __init__(self):
        self.indices = list(range(8))

    def __len__(self):
        return 8

    def __iter__(self):
        random.shuffle(self.indices)
        return ((index + random.randrange(2)) % 8 for index in self.indices)


class Buffered(IterableDataset):
    def __init__(self):
        self.offset = 0

    def __iter__(self):
        self.offset += 100
        waiting = [self.offset + number + noise() for number in range(8)]
        while waiting:
            yield waiting.pop(np.random.randint(len(waiting))) + self.offset + shared.random()


class Predicted(IterableDataset):
    def __init__(self, layer):
        self.layer = layer

    def __iter__(self):
        return (self.layer(torch.ones(1)).item() for _ in range(8))


def seed_worker(number):
    shared.seed(torch.initial_seed())


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(1, 1), []

    def train_dataloader(self):
        self.data = (
            Buffered() if "stream" in kind else Predicted(self.layer) if kind == "predicted" else Numbers()
        )
        workers = {"num_workers": 2, "worker_init_fn": seed_worker}
        options = {
            "shuffled": {"shuffle": True},
            "reloaded": {"shuffle": True},
            "generator": {"shuffle": True, "generator": torch.Generator().manual_seed(3)},
            "sampler": {"sampler": Order()},
            "workers": {"sampler": Order(), **workers},
            "stream with workers": workers,
            "persistent": {"shuffle": True, "persistent_workers": True, **workers},
        }
        loader = DataLoader(self.data, 2, **options.get(kind, {}))
        return [loader, DataLoader(Numbers(3), 2, shuffle=True)] if kind == "two loaders" else loader

    def val_dataloader(self):
        return DataLoader(range(8), 8, shuffle=True, generator=torch.Generator().manual_seed(4))

    def training_step(self, batch, index):
        self.seen.append((torch.cat(batch) if kind == "two loaders" else batch) + noise())
        if kind == "changed stream" and self.global_step == 5:
            self.data.offset += 1
        return self.layer(self.seen[-1].float()[:, None]).sin().mean()

    def validation_step(self, batch, index):
        self.seen.append(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-4)


pl.seed_everything(0)
quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
trainer = pl.Trainer(max_epochs=3, reload_dataloaders_every_n_epochs=int(kind == "reloaded"), **quiet)
trainer.fit(model := Model())
torch.save({"seen": model.seen, "weights": model.state_dict(), "next": noise()}, "result.pt")
