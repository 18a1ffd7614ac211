"""The training methods beside all-reduce.

`python benchmarks/methods.py link` times steps of two workers in two network namespaces, joined by a link
that `tc tbf` holds to 100 Mbit/s. It needs iproute2, and makes its namespaces within one of its own.
`python benchmarks/methods.py accuracy` trains the Fashion-MNIST CNN under each method.
"""

import argparse
import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

import tuner
from tuner.forking.fork_client import ForkServer
from tuner.runtime.launch import Job, Launch
from tuner.runtime.protocol import Outcome
from tuner.spec.loading import load_methods
from tuner.training.verify.local_cluster import LocalCluster
from tuner_workloads import fashion, images

ON_THE_LINK: dict[str, dict[str, Any]] = {
    "all_reduce": {},
    "shard_optimizer": {"shard_optimizer": True},
    "noise_scale": {"noise_scale": True},
    "local_sgd, period 8": {"sync": {"type": "local_sgd", "period": 8}},
    "ok_topk, density 0.01": {"sync": {"type": "ok_topk", "density": 0.01}},
}
FOR_ACCURACY: dict[str, tuple[int, dict[str, Any]]] = {
    "all_reduce, batch 256": (256, {}),
    "ok_topk, density 0.02": (256, {"sync": {"type": "ok_topk", "density": 0.02, "warmup_steps": 50}}),
    "local_sgd, period 8": (256, {"sync": {"type": "local_sgd", "period": 8, "warmup_steps": 50}}),
    "all_reduce, batch 64": (64, {}),
    "adaptive_batch from 64": (64, {"adaptive_batch": {"max": 512}}),
}
CLONE_NEWNET = 0x40000000
ADDRESSES = ("10.78.0.1", "10.78.0.2")


def perceptron(trial: tuner.Trial) -> None:
    """1,863,690 parameters, on Fashion-MNIST."""
    layers = [nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10)]
    model = nn.Sequential(nn.Flatten(), *layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    trial.track(model=model, optimizer=optimizer)
    loader = DataLoader(images.Images(*fashion.load(fashion.DEBIAN_FOLDER, "t10k")), 256, shuffle=True)
    for step in trial.steps(loader, steps=trial.params["steps"]):
        for pixels, labels in step.shards():
            step.backward(cross_entropy(model(images.as_input(pixels)), labels))
        optimizer.step()
        trial.report(clock=time.perf_counter())


def shell(command: str) -> None:
    subprocess.run(command.split(), check=True)


@contextmanager
def two_hosts(megabits: int) -> Iterator[LocalCluster]:
    """The leader's fork server stays in this namespace, and the follower's gets one at the link's far end."""

    def host(address: str) -> ForkServer:
        shell("ip link set lo up")
        shell(f"ip address add {address}/24 dev wire")
        shell("ip link set dev wire up")
        shell(f"tc qdisc add dev wire root tbf rate {megabits}mbit burst 64kb latency 400ms")
        return ForkServer(1, os.environ | {"GLOO_SOCKET_IFNAME": "wire"})

    def far_host() -> ForkServer:
        if ctypes.CDLL(None).unshare(CLONE_NEWNET):  # this thread alone, and what it starts
            raise OSError("cannot make a network namespace")
        shell(f"ip link add wire type veth peer name wire netns {os.getpid()}")
        return host(ADDRESSES[1])

    with (
        ThreadPoolExecutor(1) as thread,
        closing(thread.submit(far_host).result()) as far,
        closing(host(ADDRESSES[0])) as near,
    ):
        yield LocalCluster([near, far])


def bytes_on_link() -> int:
    (line,) = [line for line in Path("/proc/net/dev").read_text().splitlines() if "wire:" in line]
    counters = line.partition(":")[2].split()
    return int(counters[0]) + int(counters[8])


def link(megabits: int, steps: int, shards: int) -> None:
    print(
        "| method | step | against all-reduce | bytes a step | on the wire | in exchanges |\n|" + " --- |" * 6
    )
    dense = None
    with two_hosts(megabits) as cluster:
        for name, keys in ON_THE_LINK.items():
            # Two lengths, so that their difference leaves out joining, the first steps and the end.
            runs = []
            for length in (9, 9 + steps):
                with tempfile.TemporaryDirectory() as folder:
                    job = Job(
                        0,
                        0,
                        {"steps": length},
                        shards,
                        folder=Path(folder),
                        host=ADDRESSES[0],
                        methods=load_methods(keys),
                    )
                    launch = Launch(
                        job, "methods.py:perceptron", "methods.py", None, Path(__file__).absolute().parent
                    )
                    before = bytes_on_link()
                    run = cluster.run(launch, {}, workers=2)
                assert run.ended.outcome is Outcome.COMPLETED, run.ended.error
                runs.append((run.bytes_sent, bytes_on_link() - before, run.communication_seconds))
            sent, wire, waited = ((late - early) / steps for early, late in zip(*runs, strict=True))
            seconds = statistics.mean(
                b.metrics["clock"] - a.metrics["clock"] for a, b in pairwise(run.reports[8:])
            )
            dense = dense or seconds
            print(
                f"| {name} | {seconds * 1000:,.0f} ms | {dense / seconds:.1f}x | {sent / 1e6:.2f} MB "
                f"| {wire / 1e6:.2f} MB | {waited * 1000:,.0f} ms |",
                flush=True,
            )


def accuracy(epochs: int, seeds: int, only: str) -> None:
    print("| method | test accuracy | each seed | steps | last batch |\n|" + " --- |" * 5)
    for name, (batch_size, keys) in FOR_ACCURACY.items():
        if only not in name:
            continue
        params = {"lr": 3e-3, "weight_decay": 0.05, "dropout": 0.2, "width": 16, "epochs": epochs}
        runs = [
            tuner.run_local(fashion.train, params | {"batch_size": batch_size}, seed, **keys)
            for seed in range(seeds)
        ]
        values = [100 * run.reports[-1]["test_accuracy"] for run in runs]
        sizes = [int(run.reports[-1].get("batch_size", batch_size)) for run in runs]
        steps = statistics.mean(run.report_steps[-1] for run in runs)
        each = ", ".join(f"{value:.2f}" for value in values)
        cells = [name, f"{statistics.mean(values):.2f}%", each, f"{steps:,.0f}", ", ".join(map(str, sizes))]
        print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["link", "accuracy"])
    parser.add_argument("--megabits", type=int, default=100)
    parser.add_argument("--steps", type=int, default=64)
    parser.add_argument("--shards", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", default="", help="the methods whose name holds this")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.what == "accuracy":
        accuracy(options.epochs, options.seeds, options.only)
    elif options.inside:
        link(options.megabits, options.steps, options.shards)
    else:
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", sys.executable, *sys.argv, "--inside"])


if __name__ == "__main__":
    main()
