"""Trials with no step loop."""

import os
import sys
import time
from pathlib import Path

import torch

calls = []


def scores(trial):
    for score in trial.params["scores"]:
        trial.report(score=float(score))
        trial.report(other=1)


def surroundings(trial):
    calls.append(trial.number)
    print("to stdout, caf\u00e9", os.environ["HOME"], [name for name in os.environ if "TOKEN" in name])
    print("to stderr", file=sys.stderr)
    trial.report(calls=len(calls), threads=torch.get_num_threads(), hash=hash("word") % 1000, pid=os.getpid())


def meet(trial):
    """Trials from `alone` on end only once `together` of them are running at the same time."""
    if trial.number < trial.params["alone"]:
        return
    folder = Path(trial.params["folder"])
    (folder / str(trial.number)).touch()
    while len(list(folder.iterdir())) < trial.params["together"]:
        time.sleep(0.01)


def unrepeatable(trial):
    trial.report(steady=1)
    trial.report(pid=os.getpid())


def environment(trial):
    trial.save("environment.json", dict(os.environ))
