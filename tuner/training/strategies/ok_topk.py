"""`sync: {type: ok_topk}`: sends only the largest gradient entries, and keeps the rest as residuals.

Each shard loop of a step has its own residuals and thresholds, so a GAN's two losses do not mix.
"""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any, TypedDict

import torch
from torch import Tensor

from tuner.errors import TrainingError
from tuner.training.distributed.process_group import ProcessGroup
from tuner.training.strategies import sparse_sum
from tuner.training.strategies.all_reduce import DenseReducer
from tuner.training.strategies.base import (
    Gradients,
    PerShardReducer,
    PerShardStateStrategy,
    Reducer,
    StrategyContext,
    TermGradients,
)
from tuner.training.strategies.sparse_sum import Sparse

_STEPS_BETWEEN_THRESHOLDS = 32
_STEPS_BETWEEN_REGIONS = 64


class ShardResiduals(TypedDict):
    """The residuals and the selection threshold of one shard in one shard loop."""

    residuals: Gradients  # stored without the GradScaler's loss scale
    threshold: float | None


class _Layout:
    """Maps the parameters that have a gradient in this step onto one flat vector."""

    def __init__(self, parameters: dict[int, Tensor]) -> None:
        self.parameters = parameters
        ends = list(accumulate((p.numel() for p in parameters.values()), initial=0))
        self.length = ends[-1]
        self._slices = dict(zip(parameters, map(slice, ends, ends[1:]), strict=True))
        is_double = any(p.dtype == torch.float64 for p in parameters.values())
        self._dtype = torch.float64 if is_double else torch.float32

    def zeros(self) -> Tensor:
        return torch.zeros(self.length, dtype=self._dtype, device=next(iter(self.parameters.values())).device)

    def views(self, vector: Tensor) -> Gradients:
        return {index: vector[self._slices[index]].view(p.shape) for index, p in self.parameters.items()}


@dataclass(frozen=True)
class _Regions:
    group: ProcessGroup
    indices: list[int]
    ends: list[int]


class OkTopk(PerShardStateStrategy):
    _local_parts: dict[int, dict[int, ShardResiduals]]  # by shard and loop

    def __init__(self, context: StrategyContext) -> None:
        super().__init__(context)
        self._thresholds: dict[int, tuple[list[int], float]] = {}  # by loop: (parameter indices, threshold)
        self._regions: dict[int, _Regions] = {}

    def reducer(self, step: int, loop: int) -> Reducer:
        return (
            DenseReducer(self._context.group)
            if step < self._methods.warmup_steps
            else _SparseReducer(self, step, loop)
        )

    def state_dict(self) -> dict[str, Any]:
        return {"remainders": self.local_parts(), "thresholds": self._thresholds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._thresholds = state["thresholds"]
        self.set_local_parts(state["remainders"])

    def reduce(
        self, step: int, loop: int, gradients: dict[int, Gradients], has_gradient: list[int], scale: float
    ) -> Gradients:
        """Return the sparsified gradient of the global batch, and update the residuals.

        `gradients` holds this worker's shards. The gradients of all shards add up to the batch's gradient.
        """
        parameters = self._context.tracked.parameters()
        layout = _Layout({index: parameters[index] for index in has_gradient})
        k = max(1, round(self._methods.density * layout.length))
        since_warm_up = step - self._methods.warmup_steps
        previous_indices, threshold = self._thresholds.get(loop, (None, None))
        exact = since_warm_up % _STEPS_BETWEEN_THRESHOLDS == 0 or previous_indices != has_gradient

        vectors, selections = {}, {}
        for shard, own in gradients.items():
            shard_state = self._local_parts.setdefault(shard, {}).setdefault(
                loop, ShardResiduals(residuals={}, threshold=None)
            )
            vectors[shard] = self._accumulate(layout, shard_state, own, scale)
            selections[shard], shard_state["threshold"] = sparse_sum.select(
                vectors[shard], k, None if exact else shard_state["threshold"]
            )
        group, regions = self._context.group, self._regions.get(loop)
        is_due = since_warm_up % _STEPS_BETWEEN_REGIONS == 0
        if is_due or regions is None or (regions.group, regions.indices) != (group, has_gradient):
            ends = sparse_sum.cut_regions(group, selections.values(), layout.length)
            regions = self._regions[loop] = _Regions(group, has_gradient, ends)
        largest, threshold = sparse_sum.largest_of_sum(
            group, selections, regions.ends, k, None if exact else threshold
        )
        self._thresholds[loop] = has_gradient, threshold

        result = layout.zeros()
        result[largest.indices] = largest.values
        for shard, selection in selections.items():
            _clear_what_was_applied(vectors[shard], selection, result)
        views = layout.views(result if scale == 1 else result * scale)
        # Fused optimizers need each gradient to have its parameter's dtype and memory layout.
        return {index: torch.empty_like(p).copy_(views[index]) for index, p in layout.parameters.items()}

    def overflowed(self, has_gradient: set[int]) -> Gradients:
        """Return NaN gradients, so that a GradScaler skips the step. The residuals do not change."""
        parameters = self._context.tracked.parameters()
        return {index: torch.full_like(parameters[index], torch.nan) for index in has_gradient}

    def _accumulate(
        self, layout: _Layout, shard_state: ShardResiduals, gradients: Gradients, scale: float
    ) -> Tensor:
        """Return residuals plus gradients as a flat vector, and make the residuals views of that vector."""
        vector, residuals = layout.zeros(), shard_state["residuals"]
        for index, view in layout.views(vector).items():
            if index in gradients:
                view.copy_(gradients[index])
                if scale != 1:
                    view /= scale
            if index in residuals:
                view += residuals[index]
            residuals[index] = view
        return vector


class _SparseReducer(PerShardReducer):
    def __init__(self, sync: OkTopk, step: int, loop: int) -> None:
        super().__init__()
        self._sync, self._step, self._loop = sync, step, loop

    def add(self, shard: int, terms: TermGradients) -> None:
        if any(gradient.is_sparse or gradient.is_complex() for gradient in terms.values()):
            raise TrainingError(
                "ok_topk needs dense, real gradients, and the model has sparse or complex ones: "
                "drop sparse=True, or use sync: {type: all_reduce}"
            )
        super().add(shard, terms)

    def combine(
        self, gradients: dict[int, Gradients], has_gradient: set[int], finite: bool, scale: float
    ) -> Gradients:
        if finite and has_gradient:
            return self._sync.reduce(self._step, self._loop, gradients, sorted(has_gradient), scale)
        return self._sync.overflowed(has_gradient)


def _clear_what_was_applied(vector: Tensor, selection: Sparse, result: Tensor) -> None:
    """Zero the residuals that this shard sent and that were also selected from the global sum.

    A selected sum is never 0, so the nonzero entries of `result` are exactly the selected ones.
    """
    vector[selection.indices[result[selection.indices] != 0]] = 0
