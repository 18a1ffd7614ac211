"""A Trainer keeps its own loaders, and a resumed trial gets a direct run's batches and random numbers."""

import pytest

from trainer_runs import assert_equal, result_of
from tuner.training.verify.local_cluster import Change

SCRIPT = "with_loaders.py"
SAVED = ["shuffled", "generator", "sampler", "two loaders", "workers", "stream", "stream with workers"]
NOT_SAVED = {
    "persistent": "a loader has `persistent_workers`",
    "reloaded": "it has `reload_dataloaders_every_n_epochs`",
    "predicted": "its training data refers to a module that is being trained",
    "changed stream": "offset`, which its training data reads, changes in the middle of an epoch",
}
# An epoch has four steps.
PAUSES = dict.fromkeys([2, 4, 6, 7], Change(1, restart=True))


@pytest.fixture(scope="module")
def elastic(upload):
    return upload(SCRIPT, elastic=True, shards=1)


@pytest.fixture(scope="module")
def direct(run_directly):
    return run_directly(SCRIPT, {kind: {"kind": kind} for kind in [*SAVED, *NOT_SAVED]})


@pytest.mark.oldest
@pytest.mark.parametrize("kind", SAVED)
def test_a_trial_that_resumes_from_checkpoints_has_the_direct_runs_bits(elastic, direct, kind):
    run = elastic.run({"kind": kind}, PAUSES)
    assert_equal(result_of(run), direct[kind])
    assert (run.warnings, run.output.count("$ python")) == ([], 5)
    assert (run.folder / "step-7.pt").exists()
    if kind == "shuffled":
        assert run.output.count("loading") == 24


@pytest.mark.parametrize("kind", NOT_SAVED)
def test_data_that_cannot_be_saved_takes_no_checkpoint_and_says_why(elastic, direct, kind):
    run = elastic.run({"kind": kind}, {6: Change(1, restart=True, is_optional=True)})
    assert_equal(result_of(run), direct[kind])
    assert [NOT_SAVED[kind] in text for text in run.warnings] == [True]
    assert not (run.folder / "step-6.pt").exists()
