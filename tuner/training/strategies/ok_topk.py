"""`sync: {type: ok_topk}`: only the largest entries of the gradient are sent, and the rest wait in residuals.

Each shard loop of a step has residuals and thresholds of its own, so a GAN's two losses do not mix.
"""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any, TypedDict

import torch
from torch import Tensor

from tuner.errors import TrainingError
from tuner.training.distributed.process_group import ProcessGroup
from tuner.training.strategies import sparse_sum
from tuner.training.strategies.all_reduce import DenseRound
from tuner.training.strategies.base import ApartRound, Gradients, Round, Setting, SyncWithShardState, Terms
from tuner.training.strategies.sparse_sum import Sparse

_STEPS_BETWEEN_THRESHOLDS = 32
_STEPS_BETWEEN_REGIONS = 64


class Remainder(TypedDict):
    """One shard's, in one shard loop."""

    residuals: Gradients  # never scaled by a GradScaler
    threshold: float | None


class _Layout:
    """The parameters that have a gradient in this step, end to end as one vector."""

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


class OkTopk(SyncWithShardState):
    _held: dict[int, dict[int, Remainder]]  # by shard and loop

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._thresholds: dict[int, tuple[list[int], float]] = {}  # by loop, with the parameters it is for
        self._regions: dict[int, _Regions] = {}

    def round(self, step: int, loop: int) -> Round:
        return (
            DenseRound(self._setting.group)
            if step < self._methods.warmup_steps
            else _SparseRound(self, step, loop)
        )

    def state_dict(self) -> dict[str, Any]:
        return {"remainders": self.parts(), "thresholds": self._thresholds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._thresholds = state["thresholds"]
        self.hold(state["remainders"])

    def reduce(
        self, step: int, loop: int, gradients: dict[int, Gradients], reached: list[int], scale: float
    ) -> Gradients:
        """`gradients` are those of this worker's shards, and add up to the batch's with the others'."""
        parameters = self._setting.tracked.parameters()
        layout = _Layout({index: parameters[index] for index in reached})
        k = max(1, round(self._methods.density * layout.length))
        since_warm_up = step - self._methods.warmup_steps
        earlier, threshold = self._thresholds.get(loop, (None, None))
        exact = since_warm_up % _STEPS_BETWEEN_THRESHOLDS == 0 or earlier != reached

        vectors, selections = {}, {}
        for shard, own in gradients.items():
            remainder = self._held.setdefault(shard, {}).setdefault(
                loop, Remainder(residuals={}, threshold=None)
            )
            vectors[shard] = self._accumulate(layout, remainder, own, scale)
            selections[shard], remainder["threshold"] = sparse_sum.select(
                vectors[shard], k, None if exact else remainder["threshold"]
            )
        group, regions = self._setting.group, self._regions.get(loop)
        is_due = since_warm_up % _STEPS_BETWEEN_REGIONS == 0
        if is_due or regions is None or (regions.group, regions.indices) != (group, reached):
            ends = sparse_sum.cut_regions(group, selections.values(), layout.length)
            regions = self._regions[loop] = _Regions(group, reached, ends)
        largest, threshold = sparse_sum.largest_of_sum(
            group, selections, regions.ends, k, None if exact else threshold
        )
        self._thresholds[loop] = reached, threshold

        result = layout.zeros()
        result[largest.indices] = largest.values
        for shard, selection in selections.items():
            _clear_what_was_applied(vectors[shard], selection, result)
        views = layout.views(result if scale == 1 else result * scale)
        # In each parameter's own type and memory order, which fused optimizers rely on.
        return {index: torch.empty_like(p).copy_(views[index]) for index, p in layout.parameters.items()}

    def overflowed(self, reached: set[int]) -> Gradients:
        """A GradScaler finds the overflow and skips the step. Residuals stay as they are."""
        parameters = self._setting.tracked.parameters()
        return {index: torch.full_like(parameters[index], torch.nan) for index in reached}

    def _accumulate(
        self, layout: _Layout, remainder: Remainder, gradients: Gradients, scale: float
    ) -> Tensor:
        """Residuals plus gradients, as a vector whose views are the residuals from now on."""
        vector, residuals = layout.zeros(), remainder["residuals"]
        for index, view in layout.views(vector).items():
            if index in gradients:
                view.copy_(gradients[index])
                if scale != 1:
                    view /= scale
            if index in residuals:
                view += residuals[index]
            residuals[index] = view
        return vector


class _SparseRound(ApartRound):
    def __init__(self, sync: OkTopk, step: int, loop: int) -> None:
        super().__init__()
        self._sync, self._step, self._loop = sync, step, loop

    def add(self, shard: int, terms: Terms) -> None:
        if any(gradient.is_sparse or gradient.is_complex() for gradient in terms.values()):
            raise TrainingError(
                "ok_topk needs dense, real gradients, and the model has sparse or complex ones: "
                "drop sparse=True, or use sync: {type: all_reduce}"
            )
        super().add(shard, terms)

    def combine(
        self, gradients: dict[int, Gradients], reached: set[int], finite: bool, scale: float
    ) -> Gradients:
        if finite and reached:
            return self._sync.reduce(self._step, self._loop, gradients, sorted(reached), scale)
        return self._sync.overflowed(reached)


def _clear_what_was_applied(vector: Tensor, selection: Sparse, result: Tensor) -> None:
    """That is, what was selected both by this shard and from the sum. No selected sum is 0."""
    vector[selection.indices[result[selection.indices] != 0]] = 0
