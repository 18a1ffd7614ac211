"""`sync: {type: all_reduce}`: every worker gets the whole batch's gradient.

Two workers, or any number with small gradients, send each other all that they have. Otherwise each
gradient has an owner, which alone gets its parts, and sends back their sum. The sum is the same either way.
"""

from typing import Any, NamedTuple

from tuner.training.distributed import reduction
from tuner.training.distributed.process_group import ProcessGroup
from tuner.training.distributed.reduction import Subtree
from tuner.training.strategies.base import Gradients, Round, Sync, Terms, Weights
from tuner.training.strategies.sharded_state import partition

_LEAST_BYTES_FOR_OWNERS = 2**19  # which take two more exchanges


class AllReduce(Sync):
    def round(self, step: int, loop: int) -> Round:
        return DenseRound(self._setting.group)


class _Withheld(NamedTuple):
    """What a worker offers in place of large gradients."""

    sizes: dict[tuple[int, int], int]


class DenseRound(Round):
    def __init__(self, group: ProcessGroup) -> None:
        self._group = group
        self._subtrees: list[Subtree[tuple[int, int]]] = []

    def add(self, shard: int, terms: Terms) -> None:
        reduction.push(self._subtrees, Subtree(shard, 1, terms))

    def offer(self) -> Any:
        if (
            self._group.size > 2
            and sum((sizes := _sizes(self._subtrees)).values()) >= _LEAST_BYTES_FOR_OWNERS
        ):
            return _Withheld(sizes)
        return self._subtrees

    def finish(self, offers: list[Any], weights: Weights) -> Gradients:
        if any(isinstance(offer, _Withheld) for offer in offers):
            return weights.applied(self._sum_by_owners(offers))
        return weights.applied(reduction.total(subtree for offer in offers for subtree in offer))

    def _sum_by_owners(self, offers: list[Any]) -> Terms:
        group = self._group
        sizes: dict[tuple[int, int], int] = {}
        for offer in offers:
            sizes |= offer.sizes if isinstance(offer, _Withheld) else _sizes(offer)
        owners = dict(zip(sizes, partition([list(sizes.values())], group.size), strict=True))
        shares = [
            [
                tree._replace(sums={k: g for k, g in tree.sums.items() if owners[k] == rank})
                for tree in self._subtrees
            ]
            for rank in range(group.size)
        ]
        ours = reduction.total(
            tree for share in group.all_to_all("gradients' parts", shares) for tree in share
        )
        everyone = group.all_to_all("gradients' sums", [ours] * group.size, copy=True)
        return {key: gradient for sums in everyone for key, gradient in sums.items()}


def _sizes(subtrees: list[Subtree[tuple[int, int]]]) -> dict[tuple[int, int], int]:
    return {
        key: (g._values() if g.is_sparse else g).nbytes for tree in subtrees for key, g in tree.sums.items()
    }
