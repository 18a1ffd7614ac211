"""What a resize, a start and a tiny trial cost on a running service: `python benchmarks/latency.py`."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tuner
from serving import Service, grid, show, times, wait_for

DIGITS = {"width": 32, "lr": 1e-3, "dropout": 0.25, "batch_size": 128, "epochs": 10_000}
TINY_TRIAL = "def train(trial):\n    trial.report(score=1)\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--trials", type=int, default=200)
    options = parser.parse_args()
    for name, arguments in (
        ("python alone", "-c pass"),
        ("import tuner", "-c __import__('tuner')"),
        ("tuner --help", "-m tuner --help"),
    ):
        show(f"{name}, as a whole process", [process_seconds(arguments) for _ in range(options.repeats)])
    with tempfile.TemporaryDirectory() as folder, Service(Path(folder, "home"), 2) as service:
        client = service.client
        memory = sum(each.memory_full_info().pss for each in [service.process, *service.descendants()])
        print(f"memory of the new service: {memory >> 20} MiB PSS")
        code = Path(folder, "train.py")
        code.write_text(TINY_TRIAL)
        grown, shrunk = resize_stalls(client, options.repeats)
        show("stall of a resize, 1 -> 2", grown)
        show("stall of a resize, 2 -> 1", shrunk)
        show("submit to first trial started", [time_to_start(client, code) for _ in range(options.repeats)])
        show("tiny trial, start to start on one slot", tiny_trials(client, code, options.trials))


def process_seconds(arguments: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments.split()], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def resize_stalls(client: tuner.Client, repeats: int) -> tuple[list[float], list[float]]:
    sweep = client.submit(grid("tuner_workloads.digits:train", DIGITS))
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
    time.sleep(4)  # as between two users' sweeps, the service has caught its breath
    submitted = time.time()
    return times(client.submit(grid("train.py:train", {}), code).wait(), "started")[0] - submitted


def tiny_trials(client: tuner.Client, code: Path, count: int) -> list[float]:
    """Both slots are busy, so every second start is on the same one."""
    spec = {"entrypoint": "train.py:train", "method": "random", "run_cap": count}
    starts = times(client.submit(spec, code).wait(), "started")
    return [later - earlier for earlier, later in zip(starts, starts[2:], strict=False)]


if __name__ == "__main__":
    main()
