"""Shard cuts, summation order and seeding. If a golden value here must change, so must NUMERICS."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import tuner
from tuner.runtime.launch import NUMERICS
from tuner.training.data.sharding import ShardAssignment, cut
from tuner.training.distributed import reduction, serialization
from tuner.training.reproducibility import seeding


def test_golden_cuts():
    def sizes(samples, shards):
        return [part.stop - part.start for part in cut(samples, shards)]

    assert [sizes(n, 4) for n in (1, 3, 5, 7, 10)] == [[1], [3], [3, 2], [3, 2, 2], [3, 3, 2, 2]]


def test_golden_draws():
    with seeding.preserved():
        seeding.seed_all(7, "shard", 1, 0, 2)
        draws = [random.getrandbits(30), int(np.random.randint(2**30)), int(torch.randint(2**30, ()))]
    # torch changed how it draws from a range this wide.
    by_torch = 778795260 if torch.__version__ >= "2.8" else 681790761
    assert (NUMERICS, draws) == (1, [212382066, 752337855, by_torch])


def test_golden_trial():
    """The trial only adds and multiplies single elements, so its bits are the same on every processor."""

    def train(trial):
        model = nn.ParameterList([torch.rand(16)])
        trial.track(model=model)
        loader = DataLoader(range(27), 14, shuffle=True, collate_fn=lambda ids: torch.rand(16) * ids[0])
        for step in trial.steps(loader, epochs=2):
            for shard in step.shards():
                step.backward((model[0] * shard * torch.rand(16) * random.random()).sum())
            model[0].data -= model[0].grad * np.random.rand()

    golden = "853a36346e37f3683cc2afafbab1dd7f543cc2e66b18d6ec3f274b57702b8bb7"
    assert (NUMERICS, tuner.run_local(train, {}, seed=3, shards=7).digest) == (1, golden)


def test_cuts_cover_the_batch_and_leave_no_shard_with_one_sample():
    for samples in range(2, 70):
        for shards in range(1, 10):
            parts = [list(range(samples))[part] for part in cut(samples, shards)]
            assert [index for part in parts for index in part] == list(range(samples))
            assert len(parts) <= shards
            assert min(map(len, parts)) >= 2


def test_assignments_cover_the_shards_and_the_leader_has_the_last():
    for count in range(1, 12):
        for workers in range(1, 12):
            assignments = [ShardAssignment(rank, workers) for rank in range(workers)]
            runs = [each.shards(0, count) for each in assignments if not each.is_idle(0, count)]
            assert [shard for run in reversed(runs) for shard in run] == list(range(count))
            assert runs[0][-1] == count - 1
            assert max(map(len, runs)) == -(-count // workers)


@pytest.mark.parametrize("count", range(1, 14))
def test_the_sum_is_the_fixed_trees_on_any_number_of_workers(count):
    generator = torch.Generator().manual_seed(count)
    gradients = [torch.randn(500, generator=generator) for _ in range(count)]
    level = gradients
    while len(level) > 1:
        level = [sum(level[i + 1 : i + 2], level[i]) for i in range(0, len(level), 2)]
    for workers in range(1, count + 1):
        subtrees = []
        for rank in range(workers):
            own = []
            for shard in ShardAssignment(rank, workers).shards(0, count):
                reduction.push(own, reduction.Subtree(shard, 1, {"g": gradients[shard]}))
            subtrees += own
        assert torch.equal(reduction.total(subtrees)["g"], level[0])


@pytest.mark.parametrize("copied", [False, True])
def test_packing_keeps_bits_layout_and_alignment(copied):
    tensors = [
        torch.tensor([-0.0, float("nan")]),
        torch.rand(3).bfloat16(),
        torch.tensor(True),
        torch.rand(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        torch.rand(4, 1, 3, 3).to(memory_format=torch.channels_last),  # which also counts as contiguous
        torch.rand(3, 5).T,
        torch.empty(0, 2),
        # A large tensor is sent without a copy if its memory has no gaps.
        torch.rand(100, 1, 30, 30).to(memory_format=torch.channels_last),
        torch.rand(300, 300).T,
        torch.rand(301, 300)[1:],
    ]
    gappy, conjugate = torch.rand(300, 600)[:, ::2], torch.rand(300, 300, dtype=torch.cfloat).conj()
    value = tensors, {"array": np.arange(3), "sparse": torch.eye(2).to_sparse()}, gappy, conjugate
    pickled, payload, large_tensors = serialization.pack(value, torch.device("cpu"))
    assert [each.data_ptr() for each in large_tensors] == [tensor.data_ptr() for tensor in tensors[-3:]]
    arrived = serialization.Packed(pickled, payload, [each.clone() for each in large_tensors])
    copies, other, *awkward = serialization.unpack(arrived, copy=copied)
    assert all(map(torch.equal, awkward, [gappy, conjugate]))
    for tensor, copy in zip(tensors, copies, strict=True):
        assert (copy.dtype, copy.shape, copy.stride()) == (tensor.dtype, tensor.shape, tensor.stride())
        assert repr(copy.tolist()) == repr(tensor.tolist())
        assert copy.data_ptr() % 64 == 0
    assert other["array"].tolist() == [0, 1, 2]
    assert torch.equal(other["sparse"].to_dense(), torch.eye(2))
