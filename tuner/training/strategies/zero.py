"""`shard_optimizer: true`, ZeRO stage 1: each worker keeps the state of, and updates, some parameters."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.optim import Optimizer

from tuner.training.state.tracking import parameters_of
from tuner.training.strategies import optimizer_hooks
from tuner.training.strategies.base import Setting
from tuner.training.strategies.sharded_state import Parts, Spread, partition


class ShardedOptimizers(Spread):
    """A part is one parameter's state, by (optimizer, place in it). It stays in the user's optimizer."""

    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self._settled: tuple[object, list[list[int]]] | None = None

    def attach(self, hooks: ExitStack) -> None:
        for optimizer in self._optimizers:
            optimizer_hooks.require_separable(
                optimizer, hooks, "shard_optimizer: true", "shard_optimizer: false"
            )
            # Innermost, so that a hook of the user's, which may clip, sees all gradients and all new values.
            optimizer_hooks.surround(optimizer, self._updating, hooks, innermost=True)

    def parts(self) -> Parts:
        return {
            (number, place): optimizer.state[parameter]
            for number, optimizer in enumerate(self._optimizers)
            for place, parameter in enumerate(parameters_of(optimizer))
            if optimizer.state.get(parameter)
        }

    def hold(self, parts: Parts) -> None:
        for number, optimizer in enumerate(self._optimizers):
            optimizer.state.clear()
            for place, parameter in enumerate(parameters_of(optimizer)):
                if (number, place) in parts:
                    optimizer.state[parameter] = parts[number, place]

    def owners(self, workers: int) -> dict[Any, int]:
        return {
            (number, place): owner
            for number, optimizer in enumerate(self._optimizers)
            for place, owner in enumerate(_partition_of(optimizer, workers))
        }

    @property
    def _optimizers(self) -> list[Optimizer]:
        return self._setting.tracked.optimizers

    @contextmanager
    def _updating(self, optimizer: Optimizer) -> Iterator[None]:
        group = self._setting.group
        if group.size == 1:
            yield
            return
        # Parameters that were added or removed may have given others a new owner.
        layout = group, [list(map(id, parameters_of(each))) for each in self._optimizers]
        if layout != self._settled:
            self.move(group, group.size)
            self._settled = layout
        parameters = parameters_of(optimizer)
        owners = _partition_of(optimizer, group.size)
        hidden = {p: p.grad for p, owner in zip(parameters, owners, strict=True) if owner != group.rank}
        for parameter in hidden:
            parameter.grad = None
        yield
        updated = {place: p.detach() for place, p in enumerate(parameters) if p.grad is not None}
        for parameter, gradient in hidden.items():
            parameter.grad = gradient
        with torch.no_grad():
            for rank, theirs in enumerate(group.all_gather("an optimizer's step", updated)):
                for place, value in theirs.items() if rank != group.rank else ():
                    parameters[place].copy_(value)


def _partition_of(optimizer: Optimizer, workers: int) -> list[int]:
    return partition([[p.numel() for p in group["params"]] for group in optimizer.param_groups], workers)
