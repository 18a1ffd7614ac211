"""Implements `trial.evaluate` and `trial.predict`. The workers take whole batches in turn."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch.utils.data import DataLoader

from tuner.training.data.batches import Feed, Limits, open_feed
from tuner.training.data.collate import to_device
from tuner.training.data.sampling import Position
from tuner.training.data.sharding import Cutting, RoundRobinAssignment
from tuner.training.distributed.process_group import ProcessGroup
from tuner.training.loop import means, predictions
from tuner.training.reproducibility import seeding
from tuner.training.state.buffers import Buffers
from tuner.training.state.tracking import Tracked

Score = Callable[[Any], Mapping[str, Any]]
Kept = TypeVar("Kept")
Keep = Callable[[Any, int], Kept]  # takes what `Score` has returned, and the size of the batch


class Evaluator:
    def __init__(self, tracked: Tracked, seed: int, device: torch.device, max_batches: int | None) -> None:
        self._limits = Limits(epoch_batches=max_batches)
        self._tracked = tracked
        self._seed = seed
        self._device = device
        self._persistent: WeakKeyDictionary[DataLoader[Any], Feed] = WeakKeyDictionary()

    def evaluate(
        self, loader: DataLoader[Any], score: Score, group: ProcessGroup, step: int
    ) -> dict[str, float]:
        return means.means(self._by_batch(loader, score, means.sums, group, step))

    def predict(
        self, loader: DataLoader[Any], score: Score, group: ProcessGroup, step: int
    ) -> dict[str, torch.Tensor]:
        return predictions.joined(self._by_batch(loader, score, predictions.of_batch, group, step))

    def _by_batch(
        self, loader: DataLoader[Any], score: Score, keep: Keep[Kept], group: ProcessGroup, step: int
    ) -> list[Kept]:
        layers = self._tracked.layers
        modes = [layer.training for layer in layers]
        buffers = Buffers(layers)
        start = buffers.copy("evaluation")
        for module in self._tracked.modules.values():
            module.eval()
        try:
            with seeding.preserved(), torch.no_grad():
                local = self._score(loader, score, keep, group, seeding.derive(self._seed, "evaluate", step))
        finally:
            buffers.reset(start)
            for layer, mode in zip(layers, modes, strict=True):
                if layer.training != mode:
                    # Train() is recursive, but parents come first, so children are set last.
                    layer.train(mode)
        batches = {
            n: kept for part in group.all_gather(f"evaluation at step {step}", local) for n, kept in part
        }
        return [batches[number] for number in sorted(batches)]

    def _score(
        self, loader: DataLoader[Any], score: Score, keep: Keep[Kept], group: ProcessGroup, seed: int
    ) -> list[tuple[int, Kept]]:
        feed = self._feed(loader)
        feed.start(seed, Position())
        results = []
        while True:
            batch = feed.take(RoundRobinAssignment(group.rank, group.size))
            for samples in batch.local_shards.values():
                seeding.seed_all(seed, "score", batch.position.step)
                results.append(
                    (batch.position.step, keep(score(to_device(samples, self._device)), batch.sizes[0]))
                )
            if batch.ends_epoch:
                return results

    def _feed(self, loader: DataLoader[Any]) -> Feed:
        if not getattr(loader, "persistent_workers", False):
            return open_feed(loader, Cutting(1), self._limits)
        if loader not in self._persistent:
            self._persistent[loader] = open_feed(loader, Cutting(1), self._limits)
        return self._persistent[loader]
