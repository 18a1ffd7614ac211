"""Comparisons for the tests of Trainers, whose scripts save their weights and results in result.pt."""

import io

import torch

from tuner.runtime.protocol import Outcome
from tuner.training.verify.local_cluster import Change

# An epoch has 5 steps, or 3 with accumulation. There are pauses in and after an epoch, on each size.
CHANGES = {
    1: Change(3),
    2: Change(2, restart=True),
    3: Change(1, restart=True),
    4: Change(2),
    5: Change(3, restart=True),
    7: Change(1),
    8: Change(2),
}


def result_of(run):
    assert run.ended.outcome is Outcome.COMPLETED, f"{run.error}\n{run.output}"
    return torch.load(io.BytesIO(run.kept["result.pt"]))


def assert_equal(found, expected, **tolerances):
    torch.testing.assert_close(found, expected, **{"rtol": 0, "atol": 0} | tolerances)


def assert_same(run, plain):
    assert_equal(result_of(run), result_of(plain))
    assert [(r.step, r.metrics) for r in run.reports] == [(r.step, r.metrics) for r in plain.reports]
    assert (run.ended.digest, run.ended.step) == (plain.ended.digest, plain.ended.step)
    assert len(run.ended.digest) == 64
    assert (run.inexact, run.failed_joins) == (None, [])
