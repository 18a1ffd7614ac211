"""`sync: {type: local_sgd}`: after a warm-up, each shard trains a replica, and replicas are averaged.

The user has one model and one optimizer. Activating a replica points that model and optimizer at the
replica's tensors. Between steps, a worker's active replica is its lowest-numbered one, which on the leader is
replica 0.
"""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypedDict

import torch
from torch import Tensor
from torch.optim import Optimizer

from tuner.training.data.sharding import owned_shards
from tuner.training.distributed import reduction
from tuner.training.distributed.process_group import ProcessGroup
from tuner.training.distributed.reduction import Subtree
from tuner.training.state.tracking import parameters_of
from tuner.training.strategies import optimizer_hooks
from tuner.training.strategies.all_reduce import DenseReducer
from tuner.training.strategies.base import (
    Gradients,
    LossWeights,
    PerShardReducer,
    PerShardStateStrategy,
    Reducer,
    StrategyContext,
)
from tuner.training.strategies.edit_guard import EditGuard, unscaled
from tuner.training.strategies.sharded_state import Parts

_SHARED_REPLICA = -1  # the key of the single replica that all shards share during the warm-up


class Replica(TypedDict):
    """One shard's parameter values and optimizer state.

    It covers only the parameters that an optimizer has stepped since the warm-up. All other parameters are
    the same in every replica.
    """

    values: dict[int, Tensor]
    states: dict[tuple[int, int], dict[str, Any]]  # by (optimizer index, parameter index)


class LocalSgd(PerShardStateStrategy):
    needs_parts_at_end = True
    _local_parts: dict[int, Replica]

    def __init__(self, context: StrategyContext) -> None:
        super().__init__(context)
        self._guard = EditGuard(context.tracked)
        self._step = 0
        self._active: int | None = None
        self._diverged: set[int] = set()  # the parameters that were stepped since they were last averaged
        self._evaluated: dict[int, Tensor] = {}  # the average that an evaluation has seen since the update
        self._updates = 0  # calls of optimizer.step() in the current step
        # From the latest shard loop: each replica's unscaled gradients, and the parameters that got a
        # gradient in any replica.
        self._gradients: dict[int, Gradients] = {}
        self._has_gradient: set[int] = set()

    def attach(self, hooks: ExitStack) -> None:
        for optimizer in self._context.tracked.optimizers:
            optimizer_hooks.require_per_parameter_state(
                optimizer, hooks, "local_sgd", "sync: {type: all_reduce}"
            )
            # This wrapper is outermost, so that the user's own hooks run for every replica.
            optimizer_hooks.wrap_step(optimizer, self._step_replicas, hooks)

    def begin_step(self, step: int) -> None:
        self._step, self._updates, self._gradients, self._has_gradient = step, 0, {}, set()
        self._evaluated = {}
        self._guard.begin_step()

    def reducer(self, step: int, loop: int) -> Reducer:
        return (
            _WarmUpReducer(self, self._context.group)
            if step < self._methods.warmup_steps
            else _ReplicaReducer(self)
        )

    def end_step(self) -> None:
        self._guard.check_parameters()

    def topic_suffix(self) -> str:
        return f", after {self._updates} of its optimizer steps"

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        self._evaluated = self._average(self._diverged, self._context.group)
        with self.as_evaluated():
            yield

    @contextmanager
    def as_evaluated(self) -> Iterator[None]:
        if not self._evaluated:  # also true before the step loop, when tracked.parameters() is not ready
            yield
            return
        parameters = self._context.tracked.parameters()
        own = {index: parameters[index].data for index in self._evaluated}
        _swap_in(parameters, self._evaluated)
        try:
            yield
        finally:
            _swap_in(parameters, own)

    def finalize(self) -> None:
        self._guard.check_parameters()
        _swap_in(self._context.tracked.parameters(), self._average(self._diverged, ProcessGroup()))
        self._local_parts, self._diverged, self._evaluated = {}, set(), {}

    def diverged_parameters(self) -> set[int]:
        return self._diverged

    def set_local_parts(self, parts: Parts) -> None:
        self._guard.check_parameters()
        super().set_local_parts(parts)
        self._active = None
        self.activate(min(self._local_parts, default=None))
        self._guard.record_parameters()

    def state_dict(self) -> dict[str, Any]:
        return {"replicas": self.local_parts(), "drifted": sorted(self._diverged)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._diverged = set(state["drifted"])
        self.set_local_parts(state["replicas"])

    def activate(self, shard: int | None) -> None:
        if shard is None or shard == self._active or shard not in self._local_parts:
            return
        self._active, replica = shard, self._local_parts[shard]
        parameters = self._context.tracked.parameters()
        _swap_in(parameters, replica["values"])
        for (number, index), state in replica["states"].items():
            self._context.tracked.optimizers[number].state[parameters[index]] = state

    def store_gradients(
        self, gradients: dict[int, Gradients], has_gradient: set[int], finite: bool, scale: float
    ) -> Gradients:
        """Store each replica's gradients from a shard loop, and return the ones to put in `.grad`."""
        parameters = self._context.tracked.parameters()
        group = self._context.group
        own = gradients.get(
            _SHARED_REPLICA, gradients.get(owned_shards(group.rank, group.size, self._shards).start, {})
        )
        # A GradScaler decides from `.grad` whether to skip the step, and all workers must decide alike. So an
        # overflow in any replica makes `.grad` NaN on every worker.
        visible = {
            index: own[index] if index in own else torch.zeros_like(parameters[index])
            for index in has_gradient
        }
        if not finite:
            visible = {index: gradient * torch.nan for index, gradient in visible.items()}
        if scale != 1:
            gradients = {
                shard: {i: unscaled(g, scale) for i, g in each.items()} for shard, each in gradients.items()
            }
        self._gradients, self._has_gradient = gradients, has_gradient
        self._guard.record_gradients(visible, scale)
        return visible

    @contextmanager
    def _step_replicas(self, optimizer: Optimizer) -> Iterator[None]:
        """Wrap `optimizer.step()` so that it steps all of this worker's replicas.

        The user's own call, which runs at the `yield`, steps the lowest-numbered replica.
        """
        tracked, stepped = self._context.tracked, set(parameters_of(optimizer))
        own = {index: p for index, p in enumerate(tracked.parameters()) if p in stepped}
        if all(parameter.grad is None for parameter in stepped):
            yield
            return
        self._guard.check_parameters()
        self._guard.check_gradients(own)
        if getattr(optimizer, "grad_scale", None) is not None:  # a fused optimizer would unscale again
            optimizer.grad_scale = None  # type: ignore[attr-defined]
        self._updates, self._evaluated = self._updates + 1, {}
        since_warm_up = self._step - self._methods.warmup_steps
        if since_warm_up < 0:
            self._load_gradients(_SHARED_REPLICA, own)
            yield
        else:
            moving = {index: p for index, p in own.items() if index in self._has_gradient}
            self._create_replicas(optimizer, moving)
            for shard in sorted(self._local_parts, reverse=True):
                self.activate(shard)
                self._load_gradients(shard, own)
                if shard == min(self._local_parts):
                    yield
                else:
                    optimizer.step()
                self._save_to_replica(self._local_parts[shard], optimizer, moving)
            self._diverged |= moving.keys()
            if since_warm_up % self._methods.period == 0:
                self._average_replicas(self._diverged & own.keys())
        self._guard.record_parameters()

    def _load_gradients(self, shard: int, parameters: dict[int, Tensor]) -> None:
        gradients = self._gradients.get(shard, {})
        for index, parameter in parameters.items():
            parameter.grad = gradients.get(index)
        if self._methods.clip_norm:
            torch.nn.utils.clip_grad_norm_(list(parameters.values()), self._methods.clip_norm)

    def _create_replicas(self, optimizer: Optimizer, parameters: dict[int, Tensor]) -> None:
        """Give each replica its own copy of the parameters and optimizer state that it still shares."""
        number, group = self._context.tracked.optimizers.index(optimizer), self._context.group
        for shard in owned_shards(group.rank, group.size, self._shards):
            replica = self._local_parts.setdefault(shard, Replica(values={}, states={}))
            for index, parameter in parameters.items():
                if (number, index) not in replica["states"]:
                    replica["states"][number, index] = copy.deepcopy(optimizer.state.get(parameter, {}))
                    if index not in replica["values"]:
                        replica["values"][index] = parameter.detach().clone()
                    self._active = None

    def _save_to_replica(self, replica: Replica, optimizer: Optimizer, parameters: dict[int, Tensor]) -> None:
        """Store the current tensors in the replica, because an optimizer step may have rebound them."""
        number = self._context.tracked.optimizers.index(optimizer)
        for index, parameter in parameters.items():
            replica["values"][index] = parameter.data
            replica["states"][number, index] = optimizer.state.get(parameter, {})

    def _average_replicas(self, indices: set[int]) -> None:
        for index, value in self._average(indices, self._context.group).items():
            for replica in self._local_parts.values():
                replica["values"][index].copy_(value)
        self._diverged -= indices

    def _average(self, indices: set[int], group: ProcessGroup) -> dict[int, Tensor]:
        if not indices:
            return {}
        subtrees: list[Subtree[int]] = []
        for shard, replica in sorted(self._local_parts.items()):
            reduction.push(subtrees, Subtree(shard, 1, {i: replica["values"][i] for i in sorted(indices)}))
        per_worker = group.all_gather("the averaging of replicas", subtrees)
        sums = reduction.total(subtree for trees in per_worker for subtree in trees)
        # Keep its strides, since torch picks kernels by them.
        template = self._local_parts[min(self._local_parts)]["values"]
        return {
            index: torch.empty_like(template[index]).copy_(total / self._shards)
            for index, total in sums.items()
        }


class _WarmUpReducer(DenseReducer):
    """All-reduce with the edit check on, so that an edit fails in the first step, not after warm-up."""

    def __init__(self, sync: LocalSgd, group: ProcessGroup) -> None:
        super().__init__(group)
        self._sync = sync

    def finish(self, messages: list[Any], weights: LossWeights) -> Gradients:
        gradients = super().finish(messages, weights)
        return self._sync.store_gradients({_SHARED_REPLICA: gradients}, set(gradients), True, weights.scale)


class _ReplicaReducer(PerShardReducer):
    scales_by_batch_fraction = False

    def __init__(self, sync: LocalSgd) -> None:
        super().__init__()
        self._sync = sync

    def begin_shard(self, shard: int) -> None:
        self._sync.activate(shard)

    def combine(
        self, gradients: dict[int, Gradients], has_gradient: set[int], finite: bool, scale: float
    ) -> Gradients:
        return self._sync.store_gradients(gradients, has_gradient, finite, scale)


def _swap_in(parameters: list[Tensor], values: dict[int, Tensor]) -> None:
    for index, value in values.items():
        parameters[index].data = value
    torch.clear_autocast_cache()  # the cache holds casts of the previous values
