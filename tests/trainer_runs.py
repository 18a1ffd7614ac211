"""Comparisons for the tests of Trainers, whose scripts save their weights and results in result.pt."""

import io
import itertools
import shutil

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
_heirs = itertools.count()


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


def inherit(project, source, params, **options):
    """Run a trial from the last checkpoint of `source`: as a fork, or with `generations` as an heir."""
    name = options.pop("name", None) or f"{source.folder.name}-{next(_heirs)}"
    (folder := source.folder.with_name(name)).mkdir(exist_ok=True)
    shutil.copy(source.folder / source.ended.checkpoint, folder / "inherited.pt")
    options |= {"checkpoint": "inherited.pt", "inherited_at": 0, "is_fork": "generations" not in options}
    return project.run(params, name=name, **options)


def reported(run, name):
    return [metrics[name] for metrics in run.metrics if name in metrics]
