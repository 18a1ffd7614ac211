"""SIGTERM for all of a trial's processes at once, as SLURM sends it."""

import pytest

from tuner.runtime.launch import Job, Launch
from tuner.runtime.protocol import Outcome

TRIAL = """
import os, signal, subprocess, torch
from torch.utils.data import DataLoader
from tuner.runtime import termination

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
termination.unblock()

def train(trial):
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    trial.track(model=model, optimizer=optimizer)
    if trial.params.get("child"):
        subprocess.Popen(["sleep", "600"])
    for step in trial.steps(DataLoader(torch.randn(64, 2), 8, num_workers=1), steps=6):
        for inputs in step.shards():
            step.backward(model(inputs).square().mean())
        if step.index == trial.params.get("at"):
            os.killpg(0, signal.SIGTERM)
        optimizer.step()
        print("step", step.index)
        trial.report(loss=step.loss)
"""


@pytest.fixture
def run(local_cluster, tmp_path):
    (tmp_path / "train.py").write_text(TRIAL)

    def run(**params):
        job = Job(0, 0, params, 2, folder=tmp_path / f"trial{len(params)}")
        return local_cluster.run(Launch(job, "train.py:train", "train.py", None, tmp_path), {})

    return run


def test_a_loop_saves_after_its_step_and_repeats_none(run):
    expected, found = run(), run(at=2)
    assert (found.ended.digest, found.reports) == (expected.ended.digest, expected.reports)
    assert (found.output.count("step "), found.checkpoint, len(found.reports)) == (6, "final.pt", 6)


@pytest.mark.parametrize("params", [{"at": 2, "child": True}, {"at": 5}], ids=["a child", "the last step"])
def test_it_is_interrupted_if_the_signal_may_have_changed_its_result(run, params):
    assert run(**params).ended.outcome is Outcome.LOST
