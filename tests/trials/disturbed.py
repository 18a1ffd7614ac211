"""Healthy trials around which something else goes wrong."""

import ctypes
import os
import signal
from pathlib import Path

import mixed
from tuner.training.state import checkpoints


def joiners_fail(trial):
    """Only the first process gets through the set-up."""
    folder = Path(trial.params["gate"], "outputs")
    if folder.exists() and trial.params["how"] == "is killed":
        os.kill(os.getpid(), signal.SIGKILL)
    folder.mkdir()
    mixed.train(trial)


def holds_the_interpreter(trial):
    """One long call that no other thread of the process could interrupt."""
    ctypes.PyDLL(None).sleep(trial.params["seconds"])
    trial.report(slept=1)


def saves_at_every_step(trial):
    checkpoints._LEAST_SECONDS_BETWEEN, checkpoints._LARGEST_SHARE_OF_TIME = 0, 1e9
    mixed.train(trial)
    trial.save("note.txt", Path("disturbed.py").read_text())  # from the working directory, in the storage
