"""What a resize, a start and a tiny trial cost on a running service: `python benchmarks/latency.py`."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import tuner

T = TypeVar("T")

DIGITS = {"width": 32, "lr": 1e-3, "dropout": 0.25, "batch_size": 128, "epochs": 10_000}
TINY_TRIAL = "def train(trial):\n    trial.report(score=1)\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--trials", type=int, default=200)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, service(Path(folder, "home")) as client:
        code = Path(folder, "train.py")
        code.write_text(TINY_TRIAL)
        grown, shrunk = resize_stalls(client, options.repeats)
        show("stall of a resize, 1 -> 2", grown)
        show("stall of a resize, 2 -> 1", shrunk)
        show("submit to first trial started", [time_to_start(client, code) for _ in range(options.repeats)])
        show("tiny trial, start to start on one slot", tiny_trials(client, code, options.trials))


@contextmanager
def service(home: Path, slots: int = 2) -> Iterator[tuner.Client]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TUNER_")}
    command = [sys.executable, "-m", "tuner", "serve", "--port", "0", "--slots", str(slots)]
    token = os.urandom(16).hex()
    with subprocess.Popen(
        command, env=environment | {"TUNER_HOME": str(home), "TUNER_TOKEN": token}
    ) as process:
        try:
            url = wait_for(lambda: (home / "url").exists() and (home / "url").read_text().strip())
            client = tuner.Client(str(url), token)
            wait_for(lambda: client.cluster()["ready"])
            yield client
        finally:
            process.terminate()


def resize_stalls(client: tuner.Client, repeats: int) -> tuple[list[float], list[float]]:
    parameters = {name: {"value": value} for name, value in DIGITS.items()}
    sweep = client.submit(
        {"entrypoint": "tuner_workloads.digits:train", "method": "grid", "parameters": parameters}
    )
    (trial,) = wait_for(sweep.trials)

    def reach(workers: int) -> None:
        trial.resize(workers)
        wait_for(lambda: trial.refresh().workers == workers)

    for workers in [2, 1] * repeats:
        reach(workers)
    sweep.cancel().wait()
    resizes = [event for event in trial.events() if event["type"] == "resized"]
    grown, shrunk = ([e["stall_seconds"] for e in resizes if e["workers"] == size] for size in (2, 1))
    return grown, shrunk


def time_to_start(client: tuner.Client, code: Path) -> float:
    submitted = time.time()
    return (
        starts(client.submit({"entrypoint": "train.py:train", "method": "grid"}, code).wait())[0] - submitted
    )


def tiny_trials(client: tuner.Client, code: Path, count: int) -> list[float]:
    """Both slots are busy, so every second start is on the same one."""
    spec = {"entrypoint": "train.py:train", "method": "random", "run_cap": count}
    times = starts(client.submit(spec, code).wait())
    return [later - earlier for earlier, later in zip(times, times[2:], strict=False)]


def starts(sweep: tuner.Sweep) -> list[float]:
    events: list[dict[str, Any]] = sweep.events()
    return [datetime.fromisoformat(e["time"]).timestamp() for e in events if e["type"] == "started"]


def wait_for(condition: Callable[[], T]) -> T:
    deadline = time.monotonic() + 120
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError("the service did not get there in 120 s")
        time.sleep(0.1)
    return value


def show(what: str, seconds: list[float]) -> None:
    low, middle, high = (1000 * value for value in (min(seconds), statistics.median(seconds), max(seconds)))
    print(f"{what}: median {middle:.0f} ms ({low:.0f} to {high:.0f}, n={len(seconds)})")


if __name__ == "__main__":
    main()
