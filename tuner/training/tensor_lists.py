"""Operations on whole lists of tensors.

On a GPU, launching a kernel costs more than a small tensor's arithmetic, and reading a value makes the host
wait. torch's foreach operations handle all tensors of one device and dtype in a few launches. They give the
same bits as a loop over the tensors.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by size in bytes


def add(lefts: Sequence[Tensor], rights: Sequence[Tensor]) -> list[Tensor]:
    """Return the sum of each pair."""
    sums = list(lefts)
    groups, others = _grouped(lefts, rights)
    for group in groups:
        added = torch._foreach_add([lefts[i] for i in group], [rights[i] for i in group])
        for i, total in zip(group, added, strict=True):
            sums[i] = total
    for i in others:
        # torch adds a sparse tensor to a dense one, but not the other way round.
        sums[i] = rights[i] + lefts[i] if lefts[i].is_sparse else lefts[i] + rights[i]
    return sums


def multiply(tensors: Sequence[Tensor], factor: float) -> list[Tensor]:
    """Return each tensor times the factor."""
    products = list(tensors)
    # For 16-bit tensors on a CPU, torch's foreach version may round the factor to 16 bits.
    groups, others = (
        ([], range(len(tensors))) if all(t.is_cpu for t in tensors) else _grouped(tensors, tensors)
    )
    for group in groups:
        for i, product in zip(group, torch._foreach_mul([tensors[i] for i in group], factor), strict=True):
            products[i] = product
    for i in others:
        products[i] = tensors[i] * factor
    return products


def copy(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Copy each source into its target."""
    groups, others = _grouped(targets, sources)
    for group in groups:
        torch._foreach_copy_([targets[i] for i in group], [sources[i] for i in group])
    for i in others:
        targets[i].copy_(sources[i])


def zero_unless(keep: Tensor, tensors: Sequence[Tensor]) -> None:
    """Set the tensors to zero in place, unless the boolean `keep` is true. `keep` is not read by the host."""
    dense = [tensor.values() if tensor.is_sparse else tensor for tensor in tensors]
    real = [torch.view_as_real(tensor) if tensor.is_complex() else tensor for tensor in dense]
    # Multiply the bits as integers, because NaN times zero is NaN.
    bits = [as_integers(tensor) for tensor in real]
    groups, others = _grouped(bits, bits)
    for group in groups:
        torch._foreach_mul_([bits[i] for i in group], keep.to(bits[group[0]]))
    for i in others:
        bits[i].mul_(keep)


def as_integers(tensor: Tensor) -> Tensor:
    """Return a view of a real tensor's bits, as integers of the same size."""
    return tensor.view(_INTEGERS[tensor.element_size()])


def read(values: Sequence[Any]) -> list[Any]:
    """Replace each tensor, which must have no dimensions, with its Python number. Keep other values."""
    numbers = list(values)
    groups: dict[tuple[torch.device, torch.dtype], list[int]] = {}
    for i, value in enumerate(values):
        if isinstance(value, Tensor):
            groups.setdefault((value.device, value.dtype), []).append(i)
    for group in groups.values():
        for i, number in zip(group, torch.stack([values[i] for i in group]).tolist(), strict=True):
            numbers[i] = number
    return numbers


def _grouped(firsts: Sequence[Tensor], seconds: Sequence[Tensor]) -> tuple[list[list[int]], Sequence[int]]:
    """Return the indices of the pairs for each foreach call, and of the pairs that no such call takes."""
    groups: dict[tuple[int, torch.dtype], list[int]] = {}
    others = []
    for i, (first, second) in enumerate(zip(firsts, seconds, strict=True)):
        if type(first) is type(second) is Tensor and first.layout is second.layout is torch.strided:
            groups.setdefault((first.get_device(), first.dtype), []).append(i)
        else:
            others.append(i)
    return list(groups.values()), others
