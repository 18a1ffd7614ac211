import itertools
from dataclasses import replace

import pytest

from support import TRIALS
from tuner.spec.loading import load_methods
from tuner.training.protocol import Job, Launch
from tuner.training.rehearsal import on_this_machine


@pytest.fixture(scope="session")
def rehearsal():
    with on_this_machine(workers=5) as rehearsal:
        yield rehearsal


@pytest.fixture
def perform(rehearsal, tmp_path):
    """Runs a function of tests/trials on real worker processes."""
    runs = itertools.count()

    def perform(
        entrypoint, changes, params=None, workers=1, shards=4, seed=0, device="cpu", resumes=None, **methods
    ):
        folder, chosen = tmp_path / f"run-{next(runs)}", load_methods({"shards": shards} | methods)
        job = Job(0, seed, params or {}, shards, device=device, folder=folder, methods=chosen)
        if resumes:
            job = replace(job, folder=resumes.parent, checkpoint=resumes.name)
        launch = Launch(job, entrypoint, entrypoint.partition(":")[0], None, TRIALS)
        return rehearsal.run(launch, changes, workers)

    return perform
