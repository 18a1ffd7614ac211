"""`sync: {type: all_reduce}`: every worker gets the gradient of the global batch.

With two workers, or with small gradients, the workers all-gather their partial sums. Otherwise they do a
reduce-scatter and an all-gather: each gradient has an owner, which receives its partial sums and sends the
total to all workers. Both ways give the same bits.
"""

from typing import Any, NamedTuple

from tuner.training.distributed import reduction
from tuner.training.distributed.process_group import ProcessGroup
from tuner.training.distributed.reduction import Subtree
from tuner.training.strategies.base import Gradients, LossWeights, Reducer, SyncStrategy, TermGradients
from tuner.training.strategies.sharded_state import partition

_MIN_BYTES_FOR_REDUCE_SCATTER = 2**19  # reduce-scatter costs two extra exchanges


class AllReduce(SyncStrategy):
    def reducer(self, step: int, loop: int) -> Reducer:
        return DenseReducer(self._context.group)


class _GradientSizes(NamedTuple):
    """The message of a worker whose gradients are too large to all-gather: only their sizes in bytes."""

    sizes: dict[tuple[int, int], int]


class DenseReducer(Reducer):
    def __init__(self, group: ProcessGroup) -> None:
        self._group = group
        self._subtrees: list[Subtree[tuple[int, int]]] = []

    def add(self, shard: int, terms: TermGradients) -> None:
        reduction.push(self._subtrees, Subtree(shard, 1, terms))

    def message(self) -> Any:
        if (
            self._group.size > 2
            and sum((sizes := _sizes(self._subtrees)).values()) >= _MIN_BYTES_FOR_REDUCE_SCATTER
        ):
            return _GradientSizes(sizes)
        return self._subtrees

    def finish(self, messages: list[Any], weights: LossWeights) -> Gradients:
        if any(isinstance(message, _GradientSizes) for message in messages):
            return weights.apply(self._reduce_scatter_and_gather(messages))
        return weights.apply(reduction.total(subtree for message in messages for subtree in message))

    def _reduce_scatter_and_gather(self, messages: list[Any]) -> TermGradients:
        group = self._group
        sizes: dict[tuple[int, int], int] = {}
        for message in messages:
            sizes |= message.sizes if isinstance(message, _GradientSizes) else _sizes(message)
        owners = dict(zip(sizes, partition([list(sizes.values())], group.size), strict=True))
        outgoing = [
            [
                tree._replace(sums={k: g for k, g in tree.sums.items() if owners[k] == rank})
                for tree in self._subtrees
            ]
            for rank in range(group.size)
        ]
        owned_sums = reduction.total(
            tree for trees in group.all_to_all("gradients' parts", outgoing) for tree in trees
        )
        per_worker = group.all_to_all("gradients' sums", [owned_sums] * group.size, copy=True)
        return {key: gradient for sums in per_worker for key, gradient in sums.items()}


def _sizes(subtrees: list[Subtree[tuple[int, int]]]) -> dict[tuple[int, int], int]:
    return {
        key: (g._values() if g.is_sparse else g).nbytes for tree in subtrees for key, g in tree.sums.items()
    }
