import itertools
import textwrap
from dataclasses import replace

import pytest

from support import TRIALS
from tuner.runtime.launch import Job, Launch
from tuner.runtime.macros import DEFAULT_COMMAND
from tuner.spec.loading import load_methods
from tuner.training.verify.local_cluster import local_cluster_of


@pytest.fixture(scope="session")
def local_cluster():
    with local_cluster_of(workers=5) as local_cluster:
        yield local_cluster


@pytest.fixture
def perform(local_cluster, tmp_path):
    """Runs a function of tests/trials on real worker processes."""
    runs = itertools.count()

    def perform(
        entrypoint,
        changes,
        params=None,
        workers=1,
        shards=4,
        seed=0,
        device="cpu",
        resumes=None,
        objectives=(),
        crashes=0,
        least=None,
        **methods,
    ):
        folder, chosen = tmp_path / f"run-{next(runs)}", load_methods({"shards": shards} | methods)
        job = Job(0, seed, params or {}, shards, device=device, folder=folder, methods=chosen)
        if objectives:
            job = replace(job, metric=objectives[0].name, objectives=objectives)
        if resumes:
            job = replace(job, folder=resumes.parent, checkpoint=resumes.name)
        launch = Launch(job, entrypoint, entrypoint.partition(":")[0], None, TRIALS)
        return local_cluster.run(launch, changes, workers, crashes, least)

    return perform


@pytest.fixture
def run_script(local_cluster, tmp_path):
    """Runs this text as train.py, or else the command."""

    def run_script(text="", params=None, command=DEFAULT_COMMAND, metric=None):
        (tmp_path / "train.py").write_text(textwrap.dedent(text))
        job = Job(7, 11, params or {}, 1, metric=metric, folder=tmp_path / "trial")
        return local_cluster.run(Launch(job, "train.py", "train.py", None, tmp_path, command), {})

    return run_script
