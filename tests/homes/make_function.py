"""Stores a notebook's function as the SDK uploads it: `python make_function.py FILE.zip`.

`function-0005.zip` was made by the release of format 0005, under Python 3.11. Never remake it.
"""

import json
import sys
from zipfile import ZIP_DEFLATED, ZipFile

import torch
from torch.utils.data import DataLoader

import tuner
from tuner import cached, prepare_data_loader, report
from tuner.client import pickling

# The function names everything that `tuner` exports, so no move of a module goes unnoticed.
PUBLIC = [getattr(tuner, name) for name in tuner.__all__]
LOADER = prepare_data_loader(DataLoader(list(range(8)), batch_size=2, shuffle=True), seed=3)


@cached
def load(rows):
    return torch.rand(rows)


def total(step: tuner.Step):
    return sum(shard.sum().item() for shard in step.shards())


def train(trial: tuner.Trial):
    for step in trial.steps(DataLoader(load(8), batch_size=4), epochs=1):
        report(m=total(step))
    report(m=cached(lambda: torch.rand(()).item())(), names=len(PUBLIC), first=next(iter(LOADER))[0].item())


with ZipFile(sys.argv[1], "w", ZIP_DEFLATED) as upload:
    for name, data in pickling.files_for(train).items():
        upload.writestr(name, data)
    upload.writestr("reports.json", json.dumps(tuner.run_local(train, {}).reports))
