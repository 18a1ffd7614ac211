"""The allocator on a running service with 2 slots: `python benchmarks/scheduling.py`."""

import argparse
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import tuner
from curves import FASHION, MLP
from serving import grid, service, show, times, wait_for

CNN = "tuner_workloads.fashion:train"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as folder, service(Path(folder, "home")) as client:
        for _ in range(repeats):
            print(
                "tiny MLP:", describe(client, grid("tuner_workloads.digits:train_mlp", MLP | {"epochs": 200}))
            )
            print(
                "last of three CNNs:",
                describe(client, grid(CNN, FASHION | {"lr": [1e-3, 2e-3, 3e-3], "epochs": 1})),
            )
        show(
            "a second sweep's first trial starts on a full pool",
            [wait_for_share(client) for _ in range(repeats)],
        )


def describe(client: tuner.Client, spec: dict[str, object]) -> str:
    trial = client.submit(spec).wait().trials()[-1]
    events = trial.events()
    alone = sum(b["step"] - a["step"] for a, b in pairwise(events) if a["workers"] == 1)
    resizes = "".join(f"\n  step {e['step']}: {e['reason']}" for e in events if e["type"] == "resized")
    return f"{alone / trial.step:.1%} of {trial.step} steps on one worker{resizes}"


def wait_for_share(client: tuner.Client) -> float:
    spec = grid(CNN, FASHION | {"lr": [1e-3, 2e-3, 3e-3], "epochs": 100})
    first = client.submit(spec)
    wait_for(lambda: [trial.step > 50 for trial in first.trials()] == [True, True])
    submitted = time.time()
    second = client.submit(spec)
    started = wait_for(lambda: times(second, "started"))[0]
    for sweep in [first.cancel(), second.cancel()]:
        sweep.wait()
    return started - submitted


if __name__ == "__main__":
    main()
