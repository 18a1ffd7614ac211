"""Real workers on processors, with a stand-in for NCCL that fails or hangs as it connects."""

import textwrap

import pytest

from tuner.runtime.launch import Job, Launch
from tuner.runtime.protocol import Outcome
from tuner.training.verify.local_cluster import Change

TRIAL = """
import os, threading, torch
from torch.utils.data import DataLoader
from tuner.training.distributed import nccl, rendezvous

def connect(store, rank, *_):
{connect}

nccl.Nccl, nccl.device_identity, rendezvous._NCCL_SECONDS = connect, lambda _: str(os.getpid()), 0.2

def train(trial):
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(DataLoader(torch.randn(16, 2), 8), steps=6):
        for inputs in step.shards():
            step.backward(model(inputs).square().mean())
        optimizer.step()
"""
FAULTS = {
    "unhandled system error": "raise torch.distributed.DistBackendError('unhandled system error')",
    "did not answer": "threading.Event().wait()",
}


@pytest.fixture(params=FAULTS)
def launch(request, tmp_path):
    (tmp_path / "train.py").write_text(TRIAL.format(connect=textwrap.indent(FAULTS[request.param], "    ")))
    job = Job(0, 0, {"fault": request.param}, 4, folder=tmp_path / "trial", nccl=True)
    return Launch(job, "train.py:train", "train.py", None, tmp_path)


def test_a_growth_that_nccl_cannot_connect_is_given_up_and_costs_the_trial_no_loss(local_cluster, launch):
    run = local_cluster.run(launch, {3: Change(2)}, least=1)
    assert (run.ended.outcome, run.ended.excused) == (Outcome.LOST, True)
    assert [launch.job.params["fault"] in error for error in run.failed_joins] == [True]


def test_a_trial_that_needs_those_workers_fails_and_is_told_what_to_do(local_cluster, launch):
    ended = local_cluster.run(launch, {}, workers=2, least=2).ended
    assert (ended.outcome, "TUNER_NCCL=false" in ended.error) == (Outcome.FAILED, True)
