"""The methods that one trial has chosen, as one thing for its loop to call."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tuner.metrics import Metrics
from tuner.training.data.batches import Batch
from tuner.training.strategies.adaptive_batch import AdaptiveBatch
from tuner.training.strategies.all_reduce import AllReduce
from tuner.training.strategies.base import Setting, Sync
from tuner.training.strategies.local_sgd import LocalSgd
from tuner.training.strategies.noise import NoiseScale
from tuner.training.strategies.ok_topk import OkTopk
from tuner.training.strategies.sharded_state import Parts, Spread
from tuner.training.strategies.zero import ShardedOptimizers

_SYNCS: dict[str, type[Sync]] = {"all_reduce": AllReduce, "local_sgd": LocalSgd, "ok_topk": OkTopk}


class Strategies:
    def __init__(self, setting: Setting) -> None:
        methods = setting.job.methods
        self._setting = setting
        self._hooks = ExitStack()
        self.sync = _SYNCS[methods.sync](setting)
        self.noise = NoiseScale(setting) if methods.noise_scale else None
        self.batch = AdaptiveBatch(setting, self.noise) if self.noise and methods.max_batch else None
        self._zero = ShardedOptimizers(setting) if methods.shard_optimizer else None
        sharded: list[Spread] = [self._zero] if self._zero else []
        self._spreads = sharded + ([self.sync] if methods.sync != "all_reduce" else [])
        self._needed_at_end = sharded + ([self.sync] if self.sync.concludes_from_parts else [])

    @property
    def ends_together(self) -> bool:
        """Whether the leader needs its followers' parts to go on alone after the loop."""
        return bool(self._needed_at_end)

    def attach(self) -> None:
        for method in (self.sync, self._zero, self.batch):
            if method:
                method.attach(self._hooks)

    def detach(self) -> None:
        self._hooks.close()

    def begin_step(self, batch: Batch) -> None:
        self.sync.begin_step(batch.at.step)
        if self.noise:
            self.noise.first_batch = self.noise.first_batch or sum(batch.sizes)
        if self.batch:
            self.batch.begin_step(batch)

    def metrics(self) -> Metrics:
        """For every report, once there is an estimate."""
        if self.noise is None or (value := self.noise.value) is None:
            return {}
        return {"noise_scale": value} | ({"batch_size": self.batch.size} if self.batch else {})

    def move(self, workers: int) -> None:
        for spread in self._spreads if self._setting.group.size > 1 else ():
            spread.move(self._setting.group, workers)

    @contextmanager
    def gathered(self) -> Iterator[None]:
        with ExitStack() as stack:
            for spread in self._spreads if self._setting.group.size > 1 else ():
                stack.enter_context(spread.gathered(self._setting.group))
            yield

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """For a joiner's snapshot, which is to hold only what all workers share."""
        with ExitStack() as stack:
            for spread in self._spreads:
                stack.enter_context(spread.set_aside())
            yield

    def parting(self) -> list[Parts]:
        return [spread.parts() for spread in self._needed_at_end]

    def take_over(self, partings: list[list[Parts]]) -> None:
        for spread, *theirs in zip(self._needed_at_end, *partings, strict=True):
            spread.hold({key: part for parts in (spread.parts(), *theirs) for key, part in parts.items()})

    def state_dict(self) -> dict[str, Any]:
        return {name: method.state_dict() for name, method in self._stateful().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, saved in state.items():
            self._stateful()[name].load_state_dict(saved)

    def _stateful(self) -> dict[str, Sync | NoiseScale | AdaptiveBatch]:
        named: dict[str, Any] = {"sync": self.sync, "noise": self.noise, "batch": self.batch}
        return {name: method for name, method in named.items() if method}
