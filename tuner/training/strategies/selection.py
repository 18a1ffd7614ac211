"""Builds the training methods that a trial's job selects, and gives the step loop one interface to them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tuner.metrics import Metrics
from tuner.training.data.batches import Batch
from tuner.training.strategies.adaptive_batch import AdaptiveBatch
from tuner.training.strategies.all_reduce import AllReduce
from tuner.training.strategies.base import StrategyContext, SyncStrategy
from tuner.training.strategies.local_sgd import LocalSgd
from tuner.training.strategies.noise import NoiseScale
from tuner.training.strategies.ok_topk import OkTopk
from tuner.training.strategies.sharded_state import Parts, ShardedState
from tuner.training.strategies.zero import ShardedOptimizers

_SYNCS: dict[str, type[SyncStrategy]] = {"all_reduce": AllReduce, "local_sgd": LocalSgd, "ok_topk": OkTopk}


class Strategies:
    def __init__(self, context: StrategyContext) -> None:
        methods = context.job.methods
        self._context = context
        self._hooks = ExitStack()
        self.sync = _SYNCS[methods.sync](context)
        self.noise = NoiseScale(context) if methods.noise_scale else None
        self.batch = AdaptiveBatch(context, self.noise) if self.noise and methods.max_batch else None
        self._zero = ShardedOptimizers(context) if methods.shard_optimizer else None
        sharded: list[ShardedState] = [self._zero] if self._zero else []
        self._sharded_states = sharded + ([self.sync] if methods.sync != "all_reduce" else [])
        self._needed_at_end = sharded + ([self.sync] if self.sync.needs_parts_at_end else [])

    @property
    def needs_parts_at_end(self) -> bool:
        """Whether the leader must collect the followers' sharded state when the step loop ends."""
        return bool(self._needed_at_end)

    @property
    def needs_loss_scale(self) -> bool:
        """Whether a method must remove a GradScaler's scale from the gradients."""
        return bool(self.noise) or not isinstance(self.sync, AllReduce)

    @property
    def uses_optimizers(self) -> bool:
        """Whether a method changes what the tracked optimizers do."""
        return bool(self._sharded_states or self.batch)

    def attach(self) -> None:
        for method in (self.sync, self._zero, self.batch):
            if method:
                method.attach(self._hooks)

    def detach(self) -> None:
        self._hooks.close()

    def begin_step(self, batch: Batch) -> None:
        self.sync.begin_step(batch.position.step)
        if self._zero:
            self._zero.move_to_device()
        if self.noise:
            self.noise.first_batch = self.noise.first_batch or sum(batch.sizes)
        if self.batch:
            self.batch.begin_step(batch)

    def metrics(self) -> Metrics:
        """Return the metrics to add to every report. There are none until the noise scale is estimated."""
        if self.noise is None or (value := self.noise.value) is None:
            return {}
        return {"noise_scale": value} | ({"batch_size": self.batch.size} if self.batch else {})

    def reshard(self, workers: int) -> None:
        """Redistribute all sharded state among the first `workers` ranks. All ranks must call this."""
        for state in self._sharded_states if self._context.group.size > 1 else ():
            state.reshard(self._context.group, workers)

    @contextmanager
    def gathered(self) -> Iterator[None]:
        """Give the leader all sharded state for the duration of the block. All ranks must call this."""
        with ExitStack() as stack:
            for state in self._sharded_states if self._context.group.size > 1 else ():
                stack.enter_context(state.gathered(self._context.group))
            yield

    @contextmanager
    def without_local_parts(self) -> Iterator[None]:
        """Remove this worker's sharded state for the duration of the block.

        The snapshot for a joining worker is taken inside it, because that must hold only replicated state.
        """
        with ExitStack() as stack:
            for state in self._sharded_states:
                stack.enter_context(state.without_local_parts())
            yield

    def final_parts(self) -> list[Parts]:
        """On a follower: return the sharded state that the leader needs after the step loop."""
        return [
            {key: state.part_for_leader(part) for key, part in state.local_parts().items()}
            for state in self._needed_at_end
        ]

    def merge_final_parts(self, follower_parts: list[list[Parts]]) -> None:
        """On the leader: merge the followers' sharded state into its own."""
        for state, *others in zip(self._needed_at_end, *follower_parts, strict=True):
            state.set_local_parts(
                {key: part for parts in (state.local_parts(), *others) for key, part in parts.items()}
            )

    def state_dict(self) -> dict[str, Any]:
        return {name: method.state_dict() for name, method in self._stateful().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, saved in state.items():
            self._stateful()[name].load_state_dict(saved)

    def _stateful(self) -> dict[str, SyncStrategy | NoiseScale | AdaptiveBatch]:
        named: dict[str, Any] = {"sync": self.sync, "noise": self.noise, "batch": self.batch}
        return {name: method for name, method in named.items() if method}
