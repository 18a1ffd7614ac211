"""One run of one tuner on one task, and what its trials do. Every figure is read from the run's journal."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any, NamedTuple

from contest.journal import Journal

SLOTS, EPOCHS, ETA = 8, 51, 3


class Range(NamedTuple):
    low: float
    high: float
    is_log: bool = False
    is_whole: bool = False


# In the order of the model's inputs.
SPACE = {
    "batch_size": Range(16, 512, is_log=True, is_whole=True),
    "learning_rate": Range(1e-4, 0.1, is_log=True),
    "momentum": Range(0.1, 0.99),
    "weight_decay": Range(1e-5, 0.1),
    "num_layers": Range(1, 5, is_whole=True),
    "max_units": Range(64, 1024, is_log=True, is_whole=True),
    "max_dropout": Range(0.0, 1.0),
}


@dataclass(frozen=True)
class Run:
    task: int
    seed: int
    scale: float  # turns the task's seconds into ours
    budget: float  # in seconds
    target: float
    address: str  # of the server of curves
    journal: str
    stops_at_target: bool

    @property
    def has_reached_its_end(self) -> bool:
        return self.stops_at_target and Path(f"{self.journal}.reached").exists()

    def curve(self, params: Mapping[str, Any]) -> tuple[float, list[float]]:
        """The seconds of an epoch, and the accuracy after each."""
        with Client(self.address) as server:
            server.send((self.task, [params[name] for name in SPACE]))
            seconds, accuracies = server.recv()
        return seconds * self.scale, accuracies

    def note(self, accuracy: float, seconds: float) -> None:
        Journal(self.journal).note("report", accuracy=accuracy, seconds=seconds)
        if accuracy >= self.target:
            Path(f"{self.journal}.reached").touch()

    def epochs(self, params: Mapping[str, Any], until: float) -> Iterator[float]:
        """A peer's trial. It ends early if an epoch would pass the time `until`."""
        seconds, accuracies = self.curve(params)
        for accuracy in accuracies:
            time.sleep(max(0, min(seconds, until - time.monotonic())))
            if time.monotonic() >= until or self.has_reached_its_end:
                return
            self.note(accuracy, seconds)
            yield accuracy

    def result(self) -> dict[str, float]:
        """A run that misses the target counts with its whole budget."""
        journal = Journal(self.journal)
        began = journal.read("ready")[0]["time"]
        reports = [each for each in journal.read("report") if each["time"] - began <= self.budget]
        reached = [each["time"] - began for each in reports if each["accuracy"] >= self.target]
        work = sum(each["seconds"] for each in reports)
        length = max((each["time"] - began for each in reports), default=0)
        if work > SLOTS * length:
            raise RuntimeError(f"{work:.1f} s of epochs cannot fit into {length:.1f} s on {SLOTS} slots")
        return {
            "seconds": min(reached, default=self.budget),
            "reached": bool(reached),
            "is_whole": not self.stops_at_target,
            "best": max((each["accuracy"] for each in reports), default=0),
            "work": work,
            "until_last_report": length,
        }
