"""Base classes for the strategies that synchronize gradients. `Step` uses only these interfaces."""

import cmath
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from tuner.runtime.launch import Job
from tuner.training import tensor_lists
from tuner.training.data.sharding import PinnedAssignment, ShardAssignment, owned_shards
from tuner.training.distributed import reduction
from tuner.training.distributed.process_group import ProcessGroup
from tuner.training.state.tracking import Tracked
from tuner.training.strategies.sharded_state import Parts, ShardedState

Gradients = dict[int, Tensor]  # by parameter index
TermGradients = dict[tuple[int, int], Tensor]  # by (loss term, parameter index); step.py defines the terms


@dataclass
class StrategyContext:
    """The job, tracked state and process group that a strategy works on. A resize replaces `group`."""

    job: Job
    tracked: Tracked
    group: ProcessGroup


@dataclass(frozen=True)
class LossWeights:
    """Scale factors for the gradients, which are known only after all workers have run their shards."""

    factors: dict[int, float]  # for each loss term with any weight: the batch's sample count / that weight
    scale: float  # the GradScaler's loss scale, which the gradients still include

    def apply(self, terms: TermGradients) -> Gradients:
        """Multiply each term's gradients by the term's factor, and sum over the terms."""
        gradients: Gradients = {}
        for term, factor in sorted(self.factors.items()):
            part = {index: g for (gradient_term, index), g in terms.items() if gradient_term == term}
            if factor != 1:
                part = dict(zip(part, tensor_lists.multiply(list(part.values()), factor), strict=True))
            gradients = reduction.add(gradients, part)
        return gradients


class Reducer(ABC):
    """Collects the gradients of one shard loop, and combines them across the workers."""

    # If true, `Step` multiplies each shard's loss by the shard's fraction of the batch.
    scales_by_batch_fraction: ClassVar[bool] = True

    def begin_shard(self, shard: int) -> None:  # noqa: B027
        """Called just before the user's code receives this shard."""

    @abstractmethod
    def add(self, shard: int, terms: TermGradients) -> None:
        """Take the gradients of one of this worker's shards."""

    def discard(self, shard: int, term: int) -> None:  # noqa: B027
        """Called for a loss whose weight has turned out to be 0. Its gradients, if any, are zeros."""

    @abstractmethod
    def message(self) -> Any:
        """Return this worker's value for the all-gather that ends every shard loop."""

    @abstractmethod
    def finish(self, messages: list[Any], weights: LossWeights) -> Gradients:
        """Return the gradients to store in `.grad`, given the `message()` of every worker.

        This is not called if the shard loop had no `step.backward`.
        """


class PerShardReducer(Reducer):
    """Base class for reducers that keep each shard's gradients separate, on the shard's worker."""

    def __init__(self) -> None:
        self._terms: dict[int, TermGradients] = {}

    def add(self, shard: int, terms: TermGradients) -> None:
        self._terms[shard] = terms

    def discard(self, shard: int, term: int) -> None:
        self._terms[shard] = {key: gradient for key, gradient in self._terms[shard].items() if key[0] != term}

    def message(self) -> Any:
        gradients = [gradient for terms in self._terms.values() for gradient in terms.values()]
        # Checking a sum is much faster than calling isfinite on every element. Half-precision tensors are
        # summed in float32, so that the sum itself does not overflow.
        sums = [g.sum(dtype=torch.float32 if g.element_size() < 4 else None) for g in gradients]
        finite = all(map(cmath.isfinite, tensor_lists.read(sums)))
        return {index for terms in self._terms.values() for _, index in terms}, finite

    def finish(self, messages: list[Any], weights: LossWeights) -> Gradients:
        gradients = {shard: weights.apply(terms) for shard, terms in self._terms.items()}
        has_gradient = {index for indices, _ in messages for index in indices}
        return self.combine(gradients, has_gradient, all(finite for _, finite in messages), weights.scale)

    @abstractmethod
    def combine(
        self, gradients: dict[int, Gradients], has_gradient: set[int], finite: bool, scale: float
    ) -> Gradients:
        """Return the gradients to store in `.grad`, given this worker's gradients by shard.

        `has_gradient` holds the indices of the parameters that got a gradient on any worker. `finite` is true
        if the gradients on all workers are finite.
        """


class SyncStrategy(ShardedState, ABC):
    """Base class for the values of `sync.type` in a sweep file."""

    # If true, the leader needs every worker's parts to compute the final model.
    needs_parts_at_end: ClassVar[bool] = False

    def __init__(self, context: StrategyContext) -> None:
        self._context = context

    @abstractmethod
    def reducer(self, step: int, loop: int) -> Reducer:
        """Return a new reducer for shard loop number `loop` of this step."""

    def assignment(self) -> ShardAssignment:
        return ShardAssignment(self._context.group.rank, self._context.group.size)

    def attach(self, hooks: ExitStack) -> None:
        """Install optimizer hooks as the step loop starts. `hooks` is closed when the loop ends."""

    def begin_step(self, step: int) -> None:
        pass

    def end_step(self) -> None:
        pass

    def topic_suffix(self) -> str:
        """Describe this worker's actions in the current step that involve no communication.

        The text is appended to the topics of collective calls, so workers that acted differently get an
        error.
        """
        return ""

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Load the parameters that `trial.evaluate` should use, for the duration of the block."""
        yield

    @contextmanager
    def as_evaluated(self) -> Iterator[None]:
        """Load the parameters of this step's evaluation again, if training has not changed them since.

        Unlike `evaluating`, it needs no other worker.
        """
        yield

    def finalize(self) -> None:
        """Produce the final model. Called on the leader after the step loop."""

    def diverged_parameters(self) -> set[int]:
        """Return the indices of the parameters that are allowed to differ between workers."""
        return set()

    def state_dict(self) -> dict[str, Any]:
        """Return the state that all workers share, and the parts that this worker holds."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class PerShardStateStrategy(SyncStrategy):
    """Base class for strategies that keep state for each shard, after a warm-up with all-reduce.

    Each shard's state is one part, whose key is the shard number.
    """

    def __init__(self, context: StrategyContext) -> None:
        super().__init__(context)
        self._methods = context.job.methods
        self._shards = context.job.shards
        self._local_parts: Parts = {}

    def assignment(self) -> ShardAssignment:
        group = self._context.group
        return PinnedAssignment(group.rank, group.size, self._shards, self._methods.warmup_steps)

    def local_parts(self) -> Parts:
        return dict(self._local_parts)

    def set_local_parts(self, parts: Parts) -> None:
        self._local_parts = dict(parts)

    def owners(self, workers: int) -> dict[Any, int]:
        return {shard: rank for rank in range(workers) for shard in owned_shards(rank, workers, self._shards)}
