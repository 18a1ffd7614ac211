"""Sums gradients over a fixed binary tree of shards, so the sum is the same on any number of workers.

Floating-point addition is not associative, so the order must be fixed. Shards (0, 1), (2, 3), ... are summed
in pairs, then those sums in pairs, and so on. Each worker sums the complete subtrees among its own shards.
`total` then combines the subtrees of all workers in the same tree order.
"""

from collections.abc import Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

from torch import Tensor

from tuner.training import tensor_lists

K = TypeVar("K", bound=Hashable)


class Subtree(NamedTuple, Generic[K]):
    """The sums over `shards` consecutive shards, starting at shard number `first`."""

    first: int
    shards: int
    sums: dict[K, Tensor]  # a key is absent where no shard had a gradient for it


def push(subtrees: list[Subtree[K]], new: Subtree[K]) -> None:
    """Append the next subtree in shard order, and merge every pair of siblings."""
    while subtrees and subtrees[-1].shards == new.shards and subtrees[-1].first % (2 * new.shards) == 0:
        left = subtrees.pop()
        new = Subtree(left.first, 2 * left.shards, add(left.sums, new.sums))
    subtrees.append(new)


def total(subtrees: Iterable[Subtree[K]]) -> dict[K, Tensor]:
    """Return the sums over all shards. The subtrees must cover every shard exactly once."""
    merged: list[Subtree[K]] = []
    for subtree in sorted(subtrees, key=lambda subtree: subtree.first):
        push(merged, subtree)
    sums = merged.pop().sums
    while merged:
        sums = add(merged.pop().sums, sums)
    return sums


def add(left: dict[K, Tensor], right: dict[K, Tensor]) -> dict[K, Tensor]:
    both = [key for key in left if key in right]
    sums = tensor_lists.add([left[key] for key in both], [right[key] for key in both])
    return left | right | dict(zip(both, sums, strict=True))
