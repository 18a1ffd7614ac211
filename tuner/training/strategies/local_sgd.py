"""`sync: {type: local_sgd}`: after a warm-up each shard trains a replica, averaged now and then.

The user has one model and one optimizer. A replica is shown by pointing those at its tensors.
Between steps a worker shows its lowest replica, which for the leader is replica 0.
"""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypedDict

import torch
from torch import Tensor
from torch.optim import Optimizer

from tuner.training.data.sharding import home
from tuner.training.distributed import reduction
from tuner.training.distributed.process_group import ProcessGroup
from tuner.training.distributed.reduction import Subtree
from tuner.training.state.tracking import parameters_of
from tuner.training.strategies import optimizer_hooks
from tuner.training.strategies.all_reduce import DenseRound
from tuner.training.strategies.base import ApartRound, Gradients, Round, Setting, SyncWithShardState, Weights
from tuner.training.strategies.edit_guard import EditGuard, unscaled
from tuner.training.strategies.sharded_state import Parts

_ALL = -1  # in warm-up, the one replica that all shards share


class Replica(TypedDict):
    """Of the parameters that an optimizer has stepped since the warm-up. The others are the same in all."""

    values: dict[int, Tensor]
    states: dict[tuple[int, int], dict[str, Any]]  # by optimizer and parameter


class LocalSgd(SyncWithShardState):
    concludes_from_parts = True
    _held: dict[int, Replica]

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._guard = EditGuard(setting.tracked)
        self._step = 0
        self._shown: int | None = None
        self._drifted: set[int] = set()  # the parameters that were stepped since their last averaging
        self._updates = 0  # in this step
        # Of the latest shard loop: unscaled gradients by replica, and the parameters that any reached.
        self._gradients: dict[int, Gradients] = {}
        self._reached: set[int] = set()

    def attach(self, hooks: ExitStack) -> None:
        for optimizer in self._setting.tracked.optimizers:
            optimizer_hooks.require_separable(optimizer, hooks, "local_sgd", "sync: {type: all_reduce}")
            # Outermost, so that the user's own hooks run for every replica.
            optimizer_hooks.surround(optimizer, self._updating, hooks)

    def begin_step(self, step: int) -> None:
        self._step, self._updates, self._gradients, self._reached = step, 0, {}, set()
        self._guard.begin_step()

    def round(self, step: int, loop: int) -> Round:
        return _WarmUp(self, self._setting.group) if step < self._methods.warmup_steps else _Apart(self)

    def end_step(self) -> None:
        self._guard.check_parameters()

    def path(self) -> str:
        return f", after {self._updates} of its optimizer steps"

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        if not self._drifted:  # as before the loop, when the parameters have yet to be listed
            yield
            return
        parameters = self._setting.tracked.parameters()
        average = self._average(self._drifted, self._setting.group)
        own = {index: parameters[index].data for index in average}
        _point(parameters, average)
        try:
            yield
        finally:
            _point(parameters, own)

    def conclude(self) -> None:
        self._guard.check_parameters()
        _point(self._setting.tracked.parameters(), self._average(self._drifted, ProcessGroup()))
        self._held, self._drifted = {}, set()

    def differing(self) -> set[int]:
        return self._drifted

    def hold(self, parts: Parts) -> None:
        self._guard.check_parameters()
        super().hold(parts)
        self._shown = None
        self.show(min(self._held, default=None))
        self._guard.note_parameters()

    def state_dict(self) -> dict[str, Any]:
        return {"replicas": self.parts(), "drifted": sorted(self._drifted)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._drifted = set(state["drifted"])
        self.hold(state["replicas"])

    def show(self, shard: int | None) -> None:
        if shard is None or shard == self._shown or shard not in self._held:
            return
        self._shown, replica = shard, self._held[shard]
        parameters = self._setting.tracked.parameters()
        _point(parameters, replica["values"])
        for (number, index), state in replica["states"].items():
            self._setting.tracked.optimizers[number].state[parameters[index]] = state

    def accept(
        self, gradients: dict[int, Gradients], reached: set[int], finite: bool, scale: float
    ) -> Gradients:
        """Keep a shard loop's gradients, and return those that the user is to see."""
        parameters = self._setting.tracked.parameters()
        group = self._setting.group
        own = gradients.get(_ALL, gradients.get(home(group.rank, group.size, self._shards).start, {}))
        # A GradScaler decides by what it sees, and must decide alike in all workers.
        seen = {
            index: own[index] if index in own else torch.zeros_like(parameters[index]) for index in reached
        }
        if not finite:
            seen = {index: gradient * torch.nan for index, gradient in seen.items()}
        if scale != 1:
            gradients = {
                shard: {i: unscaled(g, scale) for i, g in each.items()} for shard, each in gradients.items()
            }
        self._gradients, self._reached = gradients, reached
        self._guard.note_gradients(seen, scale)
        return seen

    @contextmanager
    def _updating(self, optimizer: Optimizer) -> Iterator[None]:
        """All replicas but the lowest are stepped here. The user's own call steps that one."""
        tracked, stepped = self._setting.tracked, set(parameters_of(optimizer))
        own = {index: p for index, p in enumerate(tracked.parameters()) if p in stepped}
        if all(parameter.grad is None for parameter in stepped):
            yield
            return
        self._guard.check_parameters()
        self._guard.check_gradients(own)
        if getattr(optimizer, "grad_scale", None) is not None:  # a fused one would unscale again
            optimizer.grad_scale = None  # type: ignore[attr-defined]
        self._updates += 1
        since_warm_up = self._step - self._methods.warmup_steps
        if since_warm_up < 0:
            self._hand_over(_ALL, own)
            yield
        else:
            moving = {index: p for index, p in own.items() if index in self._reached}
            self._replicate(optimizer, moving)
            for shard in sorted(self._held, reverse=True):
                self.show(shard)
                self._hand_over(shard, own)
                if shard == min(self._held):
                    yield
                else:
                    optimizer.step()
                self._capture(self._held[shard], optimizer, moving)
            self._drifted |= moving.keys()
            if since_warm_up % self._methods.period == 0:
                self._merge(self._drifted & own.keys())
        self._guard.note_parameters()

    def _hand_over(self, shard: int, parameters: dict[int, Tensor]) -> None:
        gradients = self._gradients.get(shard, {})
        for index, parameter in parameters.items():
            parameter.grad = gradients.get(index)
        if self._methods.clip_norm:
            torch.nn.utils.clip_grad_norm_(list(parameters.values()), self._methods.clip_norm)

    def _replicate(self, optimizer: Optimizer, parameters: dict[int, Tensor]) -> None:
        """Each replica starts from a copy of what they have shared so far."""
        number, group = self._setting.tracked.optimizers.index(optimizer), self._setting.group
        for shard in home(group.rank, group.size, self._shards):
            replica = self._held.setdefault(shard, Replica(values={}, states={}))
            for index, parameter in parameters.items():
                if (number, index) not in replica["states"]:
                    replica["states"][number, index] = copy.deepcopy(optimizer.state.get(parameter, {}))
                    if index not in replica["values"]:
                        replica["values"][index] = parameter.detach().clone()
                    self._shown = None

    def _capture(self, replica: Replica, optimizer: Optimizer, parameters: dict[int, Tensor]) -> None:
        """An optimizer may rebind tensors, and not only write into them."""
        number = self._setting.tracked.optimizers.index(optimizer)
        for index, parameter in parameters.items():
            replica["values"][index] = parameter.data
            replica["states"][number, index] = optimizer.state.get(parameter, {})

    def _merge(self, indices: set[int]) -> None:
        for index, value in self._average(indices, self._setting.group).items():
            for replica in self._held.values():
                replica["values"][index].copy_(value)
        self._drifted -= indices

    def _average(self, indices: set[int], group: ProcessGroup) -> dict[int, Tensor]:
        if not indices:
            return {}
        subtrees: list[Subtree[int]] = []
        for shard, replica in sorted(self._held.items()):
            reduction.push(subtrees, Subtree(shard, 1, {i: replica["values"][i] for i in sorted(indices)}))
        everyone = group.all_gather("the averaging of replicas", subtrees)
        sums = reduction.total(subtree for theirs in everyone for subtree in theirs)
        like = self._held[min(self._held)]["values"]  # whose strides choose the kernels
        return {
            index: torch.empty_like(like[index]).copy_(total / self._shards) for index, total in sums.items()
        }


class _WarmUp(DenseRound):
    """Edits are refused here already, so that a trial does not fail only once its warm-up is over."""

    def __init__(self, sync: LocalSgd, group: ProcessGroup) -> None:
        super().__init__(group)
        self._sync = sync

    def finish(self, offers: list[Any], weights: Weights) -> Gradients:
        gradients = super().finish(offers, weights)
        return self._sync.accept({_ALL: gradients}, set(gradients), True, weights.scale)


class _Apart(ApartRound):
    pools_losses = False

    def __init__(self, sync: LocalSgd) -> None:
        super().__init__()
        self._sync = sync

    def enter(self, shard: int) -> None:
        self._sync.show(shard)

    def combine(
        self, gradients: dict[int, Gradients], reached: set[int], finite: bool, scale: float
    ) -> Gradients:
        return self._sync.accept(gradients, reached, finite, scale)


def _point(parameters: list[Tensor], values: dict[int, Tensor]) -> None:
    for index, value in values.items():
        parameters[index].data = value
    torch.clear_autocast_cache()  # it holds casts of the values that were there before
