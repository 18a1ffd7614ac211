"""`shard_optimizer: true` (ZeRO stage 1): each worker updates only the parameters that it owns."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from tuner.training import tensor_lists
from tuner.training.state.tracking import parameters_of
from tuner.training.strategies import optimizer_hooks
from tuner.training.strategies.base import StrategyContext
from tuner.training.strategies.sharded_state import Parts, ShardedState, partition


class ShardedOptimizers(ShardedState):
    """Partitions the state of the tracked optimizers among the workers.

    One part is one parameter's state, and its key is (optimizer index, parameter index in that optimizer).
    The parts are stored in the user's own `optimizer.state`.

    One GPU may have no room for all parts. So the parts that the leader gathers for a checkpoint, or loads
    from one, stay in host memory until an optimizer needs them.
    """

    def __init__(self, context: StrategyContext) -> None:
        self._context = context
        self._has_parts_on_host = False
        self._sharded_for: tuple[object, list[list[int]]] | None = None

    def attach(self, hooks: ExitStack) -> None:
        for optimizer in self._optimizers:
            optimizer_hooks.require_per_parameter_state(
                optimizer, hooks, "shard_optimizer: true", "shard_optimizer: false"
            )
            # This wrapper is innermost, so that the user's hooks, which may clip gradients, see all gradients
            # and all updated parameters.
            optimizer_hooks.wrap_step(optimizer, self._step_owned_parameters, hooks, innermost=True)
            if not all(parameter.is_cpu for parameter in parameters_of(optimizer)):
                hooks.enter_context(self._loading_to_host(optimizer))
                # This hook stays, for code after the step loop.
                optimizer.register_step_pre_hook(lambda *_: self.move_to_device())

    def move_to_device(self) -> None:
        """Put each part on its parameter's device."""
        for optimizer in self._optimizers if self._has_parts_on_host else ():
            for parameter, state in optimizer.state.items():
                state.update({key: value.to(parameter.device) for key, value in _arrays(state).items()})
        self._has_parts_on_host = False

    def part_for_leader(self, part: Any) -> Any:
        return part | {key: value.cpu() for key, value in _arrays(part).items()}

    def local_parts(self) -> Parts:
        return {
            (number, index): optimizer.state[parameter]
            for number, optimizer in enumerate(self._optimizers)
            for index, parameter in enumerate(parameters_of(optimizer))
            if optimizer.state.get(parameter)
        }

    def set_local_parts(self, parts: Parts) -> None:
        self._has_parts_on_host = self._context.job.device != "cpu"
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
    def _loading_to_host(self, optimizer: Optimizer) -> Iterator[None]:
        """Keep `load_state_dict` from moving the state in host memory to the GPU."""
        held_back: dict[int, Any] = {}

        def before(_: Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
            states = saved["state"]
            held_back.update({i: s for i, s in states.items() if any(t.is_cpu for t in _arrays(s).values())})
            return saved | {"state": {i: state for i, state in states.items() if i not in held_back}}

        def after(_: Optimizer) -> None:
            parameters = parameters_of(optimizer)
            optimizer.state.update({parameters[index]: dict(state) for index, state in held_back.items()})
            self._has_parts_on_host |= bool(held_back)
            held_back.clear()

        with (
            optimizer.register_load_state_dict_pre_hook(before),
            optimizer.register_load_state_dict_post_hook(after),
        ):
            yield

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
            self.move_to_device()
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
                if rank != group.rank:
                    tensor_lists.copy([parameters[index].detach() for index in values], list(values.values()))


def _arrays(state: dict[str, Any]) -> dict[str, Tensor]:
    """Return the tensors of a parameter's state, except scalars, which an optimizer may keep on the CPU."""
    return {key: value for key, value in state.items() if isinstance(value, Tensor) and value.dim()}


def _partition_of(optimizer: Optimizer, workers: int) -> list[int]:
    return partition([[p.numel() for p in group["params"]] for group in optimizer.param_groups], workers)
