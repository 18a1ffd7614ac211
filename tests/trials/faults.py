"""Trials that go wrong."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader, TensorDataset

from habits import fit, mlp, points, shuffled


def is_first_process(trial):
    marker = Path(trial.params["folder"], "first")
    if not marker.exists():
        marker.write_text(str(os.getpid()))
    return marker.read_text() == str(os.getpid())


def one_worker_raises(trial):
    guilty = is_first_process(trial) == trial.params["leader"]
    model = mlp()

    def check(module, inputs):
        if guilty and module[1].num_batches_tracked == 4:
            raise ValueError("bad shard")

    model.register_forward_pre_hook(check)
    fit(trial, shuffled(), model)


def one_worker_breaks(trial):
    first = is_first_process(trial)
    model = mlp()
    trial.track(model=model)
    for step in trial.steps(shuffled(), epochs=4):
        for x, y in step.shards():
            step.backward(mse_loss(model(x), y))
        if step.index == 4 and not first:
            break


def one_worker_evaluates(trial):
    first = is_first_process(trial)
    fit(
        trial,
        shuffled(),
        after_step=lambda step: first or trial.evaluate(shuffled(), lambda batch: {"x": batch[0]}),
    )


def schedule_by_process(trial):
    model = mlp()
    fit(trial, shuffled(), model, lambda step: model[0].weight.data.add_(os.getpid() / 1e6))


def schedule_in_a_library(trial):
    """No checkpoint has a library's own variables."""
    model = mlp()

    def after_step(step):
        os.environ["STEPS"] = os.environ.get("STEPS", "") + "."
        model[0].weight.data.div_(len(os.environ["STEPS"]))

    fit(trial, shuffled(), model, after_step)


def unseeded_data(trial):
    x = torch.tensor(np.random.default_rng().random((35, 4)), dtype=torch.float32)
    fit(trial, DataLoader(TensorDataset(x, points().tensors[1]), batch_size=16))


def by_name(trial):
    kind = trial.params["kind"]
    if kind == "raises":
        raise RuntimeError("<b>boom</b> [red] \x1b[2J")
    if kind == "exits":
        os._exit(3)
    if kind == "sys_exit":
        sys.exit("giving up")
    if kind == "segfaults":
        os.kill(os.getpid(), signal.SIGSEGV)
    if kind == "is_killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if kind == "hangs":
        runaway = subprocess.Popen(["sleep", "600"], start_new_session=True)
        trial.report(pid=os.getpid(), runaway=runaway.pid)
        runaway.wait()
    trial.report({"other" if kind == "misnames" else "score": 1})


class Jitter:
    def __init__(self, seed):
        self.points, self.rng = points(), np.random.default_rng(seed)

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        return self.points[index][0] + self.rng.random(), self.points[index][1]


def private_generator(trial):
    fit(trial, DataLoader(Jitter(trial.params["seed"]), batch_size=16, num_workers=trial.params["processes"]))


def sum_over_own_shards(trial):
    model = mlp()
    trial.track(model=model)
    for step in trial.steps(shuffled(), epochs=4):
        seen = 0
        for x, y in step.shards():
            step.backward(mse_loss(model(x), y))
            seen += len(x)
        trial.report(seen=seen)


def without_source(trial):
    source = """
def loop(trial, count=0):
    for step in trial.steps(shuffled(), steps=4):
        count += 1
        trial.report(count=count)
"""
    exec(source, globals(), defined := {})
    defined["loop"](trial)


class Loaded:
    def __init__(self, rows):
        self.rows, self.loaded = rows, {}

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        self.loaded[index] = self.rows[index].clone()
        return self.loaded[index]


def with_large_constants(trial):
    rows, table, teacher = torch.randn(64, 20_000), np.ones(100_000), torch.nn.Linear(20_000, 4)
    teacher.register_buffer("mask", torch.ones(20_000))
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(DataLoader(Loaded(rows), 16), steps=4):
        for x in step.shards():
            hidden = x * teacher.mask * table[0]
            step.backward(model(teacher(hidden).detach()).square().mean())
        optimizer.step()
