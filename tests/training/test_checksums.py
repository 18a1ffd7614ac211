"""A GPU's formula is ordinary torch code, so these tests run it on the CPU."""

import pytest
import torch
from torch import nn

from tuner.training.state import hashes
from tuner.training.trainers.weights import Weights

pytestmark = pytest.mark.oldest
FORMULAS = pytest.mark.parametrize(
    "formula", [hashes.checksum, lambda tensor: int(hashes.multilinear(tensor))], ids=["host", "device"]
)


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("is_on_a_gpu", [False, True])
def test_followers_get_every_change_of_a_frozen_bf16_teacher(monkeypatch, is_on_a_gpu):
    if is_on_a_gpu:
        monkeypatch.setattr(hashes, "checksum", hashes.multilinear)
    leader, follower = (nn.Embedding.from_pretrained(normal(8, 8).bfloat16()) for _ in range(2))
    sender, receiver, changes = Weights([], [leader]), Weights([], [follower]), 0
    for step in range(1000):
        before = leader.weight.clone()
        leader.weight.data.lerp_(before + normal(8, 8, seed=step).bfloat16(), 0.0002)
        receiver.apply(update := sender.update(after_step=True))
        assert torch.equal(follower.weight, leader.weight)
        assert bool(update.parameters) != torch.equal(before, leader.weight)
        changes += bool(update.parameters)
    assert 100 < changes < 1000


@FORMULAS
@pytest.mark.parametrize("size", [6, 3 * 4096, 3 * 4096 + 1])
@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float32, torch.float64, torch.complex128, torch.int8]
)
def test_changes_that_a_sum_misses_are_seen(formula, size, dtype):
    tensor = (torch.arange(size) % 101 + 1).to(dtype)
    variants = [tensor, -tensor, tensor.flip(0), tensor.roll(4096)]
    for places in ([0, 1], [0, size - 1], [0, 1, 4096 % size, 4097 % size]):
        variants.append(changed := tensor.clone())
        changed[places] += torch.tensor([1, -1, -1, 1][: len(places)])
    assert len(set(map(formula, variants))) == len(variants)


@FORMULAS
@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.float64])
def test_the_layout_in_memory_does_not_matter(formula, dtype):
    tensor = normal(129, 64).relu().to(dtype)
    for view in (tensor.T, tensor[1:, ::2], tensor[:, 0], tensor[3, 3], tensor[:0], tensor[:1, 3]):
        assert formula(view) == formula(view.clone(memory_format=torch.contiguous_format))
    assert formula(tensor.to_sparse()) == formula(tensor)


def test_the_host_does_not_wait_for_a_tensor_on_another_device():
    [found] = hashes.unread_on_device([torch.empty(5000, device="meta")])
    assert (found.device.type, found.shape) == ("meta", ())


def test_a_stored_checksum_is_the_same_in_every_release():
    assert hashes.checksum(torch.tensor(list(b"abc"), dtype=torch.uint8)) == 0x78AF5F94892F3950
