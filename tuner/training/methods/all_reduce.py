"""`sync: {type: all_reduce}`: every worker gets the whole batch's gradient."""

from typing import Any

from tuner.training import reduction
from tuner.training.methods.sync import Gradients, Round, Sync, Terms, Weights
from tuner.training.reduction import Subtree


class AllReduce(Sync):
    def round(self, step: int, loop: int) -> Round:
        return DenseRound()


class DenseRound(Round):
    def __init__(self) -> None:
        self._subtrees: list[Subtree[tuple[int, int]]] = []

    def add(self, shard: int, terms: Terms) -> None:
        reduction.push(self._subtrees, Subtree(shard, 1, terms))

    def offer(self) -> Any:
        return self._subtrees

    def finish(self, offers: list[Any], weights: Weights) -> Gradients:
        return weights.applied(reduction.total(subtree for offer in offers for subtree in offer))
