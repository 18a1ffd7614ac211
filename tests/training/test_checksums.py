"""A GPU's formula is ordinary torch code, so these tests run it on the CPU."""

import pytest
import torch

from tuner.training.state import hashes

pytestmark = pytest.mark.oldest
FORMULAS = pytest.mark.parametrize(
    "formula", [hashes.checksum, lambda tensor: int(hashes.multilinear(tensor))], ids=["host", "device"]
)


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@FORMULAS
def test_every_change_of_a_bf16_teacher_is_seen(formula):
    weight, changes = normal(8, 8).bfloat16(), 0
    for step in range(1000):
        before = weight.clone()
        weight.lerp_(before + normal(8, 8, seed=step).bfloat16(), 0.0002)
        assert (formula(weight) == formula(before)) == torch.equal(before, weight)
        changes += not torch.equal(before, weight)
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
