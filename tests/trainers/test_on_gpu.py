"""Lightning and Hugging Face scripts, unchanged, with workers that share a real GPU."""

import pytest

from trainer_runs import CHANGES, assert_equal, assert_same, result_of

pytestmark = pytest.mark.gpu

GPU = "cuda:0"
CASES = {
    "lightning": {"batch_norm": True},
    "lightning fp16": {"callbacks": True, "trainer": {"precision": "16-mixed"}},
    "transformers": {"task": "language", "arguments": {"use_cpu": False, "optim": "adamw_torch_fused"}},
    "transformers fp16": {"task": "tagging", "arguments": {"use_cpu": False, "fp16": True}},
    "transformers lora": {"lora": True, "arguments": {"use_cpu": False, "bf16": True}},
}


def script_of(case):
    return f"with_{case.split()[0]}.py"


@pytest.mark.parametrize("case", CASES)
def test_resizes_and_pauses_change_nothing(upload, case):
    elastic, params = upload(script_of(case), elastic=True), CASES[case] | {"random": True}
    plain, changed = (elastic.run(params, each, device=GPU, states_shards=True) for each in ({}, CHANGES))
    assert_same(changed, plain)
    assert (len(changed.resizes), changed.warnings) == (4, [])
    assert "could not be warmed up" not in changed.output


@pytest.mark.parametrize("case", ["lightning", "lightning fp16", "transformers fp16"])
def test_with_one_shard_it_equals_the_direct_run(upload, run_directly, case):
    """The direct run may use kernels that are not deterministic."""
    run = upload(script_of(case), elastic=True).run(CASES[case], shards=1, device=GPU)
    direct = run_directly(script_of(case), {"case": CASES[case]})["case"]
    assert_equal(result_of(run), direct, atol=1e-3, rtol=1e-3)
