import random

import pytest
import torch
from torch.distributed.optim import ZeroRedundancyOptimizer

import methodical
import tuner
from exactness import RESIZES_AND_RESTARTS, assert_same
from tuner.training.strategies.sharded_state import partition


@pytest.mark.parametrize("workers", range(1, 9))
def test_the_partition_is_pytorchs(request, workers):
    torch.distributed.init_process_group(
        "fake", rank=0, world_size=workers, store=torch.distributed.HashStore()
    )
    request.addfinalizer(torch.distributed.destroy_process_group)
    rng = random.Random(workers)
    for most_tensors in (1, 3, 20):
        sizes = [
            [rng.choice([1, 5, 5, 40, 300]) for _ in range(rng.randint(1, most_tensors))] for _ in range(3)
        ]
        groups = [[torch.zeros(size, requires_grad=True) for size in group] for group in sizes]
        theirs = ZeroRedundancyOptimizer([{"params": group} for group in groups[:2]], torch.optim.SGD)
        assert partition(sizes[:2], workers) == [theirs._param_to_rank[p] for g in groups[:2] for p in g]
        theirs.add_param_group({"params": groups[2]})
        assert partition(sizes, workers) == [theirs._param_to_rank[p] for g in groups for p in g]


@pytest.mark.parametrize("function", [methodical.train, methodical.adds_a_group, methodical.hooked])
def test_the_result_and_the_final_checkpoint_are_the_unsharded_runs(perform, tmp_path, function):
    entrypoint, params = f"methodical.py:{function.__name__}", {"optimizer": "adam", "epochs": 2}
    assert_same(
        perform(entrypoint, RESIZES_AND_RESTARTS, params, shard_optimizer=True),
        tuner.run_local(function, params),
    )
    perform(entrypoint, {}, params)
    sharded, whole = (torch.load(tmp_path / f"run-{run}/final.pt")["state"]["optimizer"] for run in (0, 1))
    torch.testing.assert_close(sharded["state"], whole["state"], rtol=0, atol=0)


def test_each_of_four_workers_holds_at_most_30_percent_of_resnets_state(perform, tmp_path):
    (folder := tmp_path / "shares").mkdir()
    perform("methodical.py:resnet", {}, {"folder": str(folder)}, 4, shard_optimizer=True)
    shares = [float(file.read_text()) for file in folder.iterdir()]
    assert (len(shares), sum(shares)) == (4, pytest.approx(1))
    assert max(shares) <= 0.30
