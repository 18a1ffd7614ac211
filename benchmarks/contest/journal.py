"""One file to which all of a contestant's processes append what they have done, and when.

Every figure is read from it, so no contestant is timed by its own records.
"""

import json
import statistics
import time
from itertools import pairwise
from pathlib import Path
from typing import Any


class Journal:
    def __init__(self, path: str) -> None:
        self._path = Path(path)

    def note(self, what: str, **details: Any) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps({"what": what, "time": time.monotonic(), **details}) + "\n")

    def read(self, what: str) -> list[dict[str, Any]]:
        lines = self._path.read_text().split("\n")[:-1] if self._path.exists() else []
        return [json.loads(line) for line in lines if line.startswith(f'{{"what": "{what}"')]

    def since(self, what: str, until: str = "ended") -> float:
        """Seconds from the first entry of one kind to the first of another."""
        return float(self.read(until)[0]["time"] - self.read(what)[0]["time"])

    def step_seconds(self, trial: int) -> list[tuple[int, float]]:
        """The workers and the time of each step but the first, less any time for which they were stopped."""
        ends = {entry["step"]: entry for entry in self.read("step") if entry["trial"] == trial}
        stops = [(entry["since"], entry["time"]) for entry in self.read("continued")]

        def running(start: float, end: float) -> float:
            return end - start - sum(max(0, min(end, until) - max(start, since)) for since, until in stops)

        return [
            (later["workers"], running(earlier["time"], later["time"]))
            for earlier, later in pairwise(ends.values())
        ]

    def stalls(self, trial: int) -> list[tuple[int, float]]:
        """For each resize, the new size, and by how much its first step was longer than is usual there."""
        steps = self.step_seconds(trial)
        return [
            (workers, seconds - statistics.median(usual for size, usual in steps if size == workers))
            for (before, _), (workers, seconds) in pairwise(steps)
            if workers != before
        ]
