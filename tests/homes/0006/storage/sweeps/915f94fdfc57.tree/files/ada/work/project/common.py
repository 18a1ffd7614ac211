"""The trials here compute exactly, so they give the same bits on any processor."""

import os
import time
from pathlib import Path

import torch

ROWS = torch.arange(32, dtype=torch.float64)[:, None]


def layers():
    """The second is frozen, so a Trainer's checkpoint has only its checksum."""
    model = torch.nn.Sequential(*(torch.nn.Linear(1, 1, bias=False, dtype=torch.float64) for _ in range(2)))
    torch.nn.init.zeros_(model[0].weight)
    torch.nn.init.constant_(model[1].weight.requires_grad_(False), 2)
    return model


def optimizer_of(model):
    return torch.optim.SGD(model[0].parameters(), lr=1, momentum=0.5)


def append(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    with Path(name).open("a") as file:
        print(text, file=file)


def hold():
    """Lets make.py pause the trial here."""
    print("held", flush=True)
    while Path(os.environ.get("HOLD", "/nowhere")).exists():
        time.sleep(0.05)
