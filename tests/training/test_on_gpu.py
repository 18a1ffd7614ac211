"""What only a real GPU can show. `python -m tuner.gpu_check` compares many more digests."""

import pytest
import torch

import gpu_habits
import tuner
from exactness import assert_same
from tuner.runtime.protocol import Outcome
from tuner.training.verify.local_cluster import Change

pytestmark = pytest.mark.gpu

GPU = "cuda:0"
CHANGES = {2: Change(3), 4: Change(2, restart=True), 6: Change(1)}


@pytest.mark.parametrize(
    "train",
    [gpu_habits.recurrent, gpu_habits.fused_with_scaler, gpu_habits.benchmarking, gpu_habits.partly_on_host],
)
def test_ordinary_gpu_code_survives_resizes_and_a_pause(perform, train):
    result = perform(f"gpu_habits.py:{train.__name__}", CHANGES, device=GPU)
    assert_same(result, tuner.run_local(train, {}, device=GPU))
    assert "could not be warmed up" not in result.output


def test_the_shard_loop_never_waits_for_the_gpu():
    assert len(tuner.run_local(gpu_habits.without_waiting, {}, device=GPU).reports) == 3


@pytest.mark.parametrize("sync", [None, {"type": "local_sgd", "warmup_steps": 0, "period": 3}])
def test_weights_on_the_gpu_give_the_bits_that_numbers_give(sync):
    on_gpu, numbers = (
        tuner.run_local(gpu_habits.weighted, {"as_number": each}, device=GPU, sync=sync)
        for each in (False, True)
    )
    assert (on_gpu.digest, on_gpu.reports) == (numbers.digest, numbers.reports)
    assert all(report["loss"] >= 0 for report in on_gpu.reports)


def test_zero_never_puts_the_whole_optimizer_state_on_the_leaders_gpu(perform, tmp_path):
    changes = {3: Change(4, restart=True)}
    sharded = perform("gpu_habits.py:large_state", changes, workers=4, device=GPU, shard_optimizer=True)
    whole = perform("gpu_habits.py:large_state", {}, device=GPU)
    assert (sharded.ended.outcome, sharded.ended.digest) == (Outcome.COMPLETED, whole.ended.digest)
    assert [run.reports[-1].metrics["on_gpu"] for run in (sharded, whole)] == [0.25, 1]
    states = [torch.load(tmp_path / f"run-{run}/final.pt", "cpu")["state"]["optimizer"] for run in (0, 1)]
    torch.testing.assert_close(states[0]["state"], states[1]["state"], rtol=0, atol=0)


def test_an_operation_without_a_deterministic_version_runs_only_when_allowed():
    with pytest.raises(tuner.TrainingError, match="`deterministic: false`"):
        tuner.run_local(gpu_habits.adaptive_pooling, {}, device=GPU)
    assert tuner.run_local(gpu_habits.adaptive_pooling, {}, device=GPU, deterministic=False).digest


def test_a_lack_of_gpu_memory_fails_the_trial_and_is_not_retried(perform):
    ended = perform("gpu_habits.py:out_of_memory_in_an_exchange", {}, workers=2, shards=2, device=GPU).ended
    assert (ended.outcome, "CUDA out of memory" in ended.error) == (Outcome.FAILED, True)
    assert "in all_gather" in ended.error
