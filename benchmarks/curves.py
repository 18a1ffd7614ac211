"""Measures the workloads' step time on 1 and 2 workers, into curves.json: `python benchmarks/curves.py`."""

import json
import pickle
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import tuner
from serving import grid, service, wait_for

FILE = Path(__file__).with_name("curves.json")
ROUNDS = 3
SECONDS = 5

FASHION = {"width": 32, "lr": 3e-3, "dropout": 0.25, "weight_decay": 0.05, "batch_size": 256}
MLP = {"lr": 0.1, "batch_size": 32}
RESNET = {"model": "resnet18", "lr": 0.01, "momentum": 0.9, "lr_decay": 1, "batch_size": 128, "loaders": 0}
LANGUAGE = {"lr": 3e-3, "width": 64, "layers": 2, "dropout": 0.1, "batch_size": 64}


def main() -> None:
    from tuner_workloads import language

    stored = json.loads(FILE.read_text())
    with tempfile.TemporaryDirectory() as folder, service(Path(folder, "home")) as client:
        workloads: dict[str, tuple[str, dict[str, Any], int]] = {
            "fashion-cnn": ("fashion:train", FASHION, 54_000),
            "language": ("language:train", LANGUAGE, len(language.datasets(None)[0])),
            "resnet-18": ("cifar:train", RESNET | {"data": noise_images(Path(folder))}, 45_000),
            "tiny-mlp": ("digits:train_mlp", MLP, 1437),
        }
        for name, (function, params, samples) in workloads.items():
            spec = grid(f"tuner_workloads.{function}", params | {"epochs": 100_000})
            epoch = {"steps_per_epoch": -(-samples // params["batch_size"])}
            stored["measured"][name] = measure(client, spec) | epoch
            print(name, stored["measured"][name])
    FILE.write_text(json.dumps(stored, indent=2) + "\n")


def measure(client: tuner.Client, spec: dict[str, Any]) -> dict[str, Any]:
    sweep = client.submit(spec)
    (trial,) = wait_for(sweep.trials)
    steps: dict[int, list[float]] = {1: [], 2: []}
    joins = []
    for workers in [1, 2] * ROUNDS:
        asked = time.monotonic()
        trial.resize(workers)
        wait_for(lambda: trial.refresh().workers == workers)  # noqa: B023
        joins += [time.monotonic() - asked] * (workers == 2)
        steps[workers].append(step_seconds(trial))
    sweep.cancel().wait()
    stalls = [event["stall_seconds"] for event in trial.events() if event["type"] == "resized"]
    return {
        "step_seconds": {workers: round(statistics.median(each), 5) for workers, each in steps.items()},
        "set_up_seconds": round(statistics.median(joins), 2),
        "stall_seconds": round(statistics.median(stalls), 3),
    }


def step_seconds(trial: tuner.SweepTrial) -> float:
    """From one moment at which the step count changes to another."""

    def next_change() -> tuple[float, int]:
        before = trial.refresh().step
        while trial.refresh().step == before:
            time.sleep(0.02)
        return time.monotonic(), trial.step

    time.sleep(1)
    began, first = next_change()
    time.sleep(SECONDS)
    ended, last = next_change()
    return (ended - began) / (last - first)


def noise_images(folder: Path) -> str:
    """In CIFAR-10's format. What the pixels show does not change the time of a step."""
    rng = np.random.default_rng(0)
    for name in [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"]:
        pixels, labels = rng.integers(256, size=(10_000, 3072), dtype=np.uint8), rng.integers(10, size=10_000)
        (folder / name).write_bytes(pickle.dumps({"data": pixels, "labels": labels.tolist()}))
    return str(folder)


if __name__ == "__main__":
    main()
