"""`shard_optimizer: true` (ZeRO stage 1): each worker updates only the parameters that it owns."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.optim import Optimizer

from tuner.training.state.tracking import parameters_of
from tuner.training.strategies import optimizer_hooks
from tuner.training.strategies.base import StrategyContext
from tuner.training.strategies.sharded_state import Parts, ShardedState, partition


class ShardedOptimizers(ShardedState):
    """Partitions the state of the tracked optimizers among the workers.

    One part is one parameter's state, and its key is (optimizer index, parameter index in that optimizer).
    The parts are stored in the user's own `optimizer.state`.
    """

    def __init__(self, context: StrategyContext) -> None:
        self._context = context
        self._sharded_for: tuple[object, list[list[int]]] | None = None

    def attach(self, hooks: ExitStack) -> None:
        for optimizer in self._optimizers:
            optimizer_hooks.require_per_parameter_state(
                optimizer, hooks, "shard_optimizer: true", "shard_optimizer: false"
            )
            # This wrapper is innermost, so that the user's hooks, which may clip gradients, see all gradients
            # and all updated parameters.
            optimizer_hooks.wrap_step(optimizer, self._step_owned_parameters, hooks, innermost=True)

    def local_parts(self) -> Parts:
        return {
            (number, index): optimizer.state[parameter]
            for number, optimizer in enumerate(self._optimizers)
            for index, parameter in enumerate(parameters_of(optimizer))
            if optimizer.state.get(parameter)
        }

    def set_local_parts(self, parts: Parts) -> None:
        for number, optimizer in enumerate(self._optimizers):
            optimizer.state.clear()
            for index, parameter in enumerate(parameters_of(optimizer)):
                if (number, index) in parts:
                    optimizer.state[parameter] = parts[number, index]

    def owners(self, workers: int) -> dict[Any, int]:
        return {
            (number, index): owner
            for number, optimizer in enumerate(self._optimizers)
            for index, owner in enumerate(_partition_of(optimizer, workers))
        }

    @property
    def _optimizers(self) -> list[Optimizer]:
        return self._context.tracked.optimizers

    @contextmanager
    def _step_owned_parameters(self, optimizer: Optimizer) -> Iterator[None]:
        group = self._context.group
        if group.size == 1:
            yield
            return
        # Adding or removing parameters may change the owners of the other parameters.
        layout = group, [list(map(id, parameters_of(each))) for each in self._optimizers]
        if layout != self._sharded_for:
            self.reshard(group, group.size)
            self._sharded_for = layout
        parameters = parameters_of(optimizer)
        owners = _partition_of(optimizer, group.size)
        hidden = {p: p.grad for p, owner in zip(parameters, owners, strict=True) if owner != group.rank}
        for parameter in hidden:
            parameter.grad = None
        yield
        updated = {index: p.detach() for index, p in enumerate(parameters) if p.grad is not None}
        for parameter, gradient in hidden.items():
            parameter.grad = gradient
        with torch.no_grad():
            for rank, values in enumerate(group.all_gather("an optimizer's step", updated)):
                for index, value in values.items() if rank != group.rank else ():
                    parameters[index].copy_(value)


def _partition_of(optimizer: Optimizer, workers: int) -> list[int]:
    return partition([[p.numel() for p in group["params"]] for group in optimizer.param_groups], workers)
