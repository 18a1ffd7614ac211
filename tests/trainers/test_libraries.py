"""The Trainers of TRL and sentence-transformers, and QLoRA, on real worker processes."""

from collections import Counter

import pytest

from trainer_runs import assert_equal, assert_same, result_of
from tuner.training.verify.local_cluster import Change

SCRIPT = "with_libraries.py"
KINDS = ["sft", "dpo", "grpo", "negatives", "qlora"]
CHANGES = {1: Change(2), 2: Change(3), 3: Change(2, restart=True)}


@pytest.fixture(scope="module")
def elastic(upload):
    return upload(SCRIPT, elastic=True, metric="loss")


@pytest.fixture(scope="module")
def direct(run_directly):
    return run_directly(SCRIPT, {kind: {"kind": kind} for kind in KINDS})


@pytest.mark.parametrize("kind", KINDS)
def test_it_computes_what_the_direct_run_does_and_resizes_and_a_pause_change_nothing(elastic, direct, kind):
    plain, changed = elastic.run({"kind": kind}), elastic.run({"kind": kind}, CHANGES)
    assert_equal(result_of(plain), direct[kind], atol=1e-5, rtol=1e-4)
    assert_same(changed, plain)
    assert (len(changed.resizes), changed.warnings, changed.bytes_sent > 0) == (2, [], True)
    assert (changed.folder / "step-3.pt").exists()
    if kind == "grpo":
        assert Counter(step for step, *_ in set(result_of(plain)["trained_on"])) == dict.fromkeys(
            range(6), 16
        )
