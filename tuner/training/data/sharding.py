"""Cuts a batch into shards, and assigns the shards to workers."""

from dataclasses import dataclass
from itertools import pairwise


def cut(samples: int, shards: int) -> list[slice]:
    """Cut a batch into at most `shards` nearly equal slices, the longer ones first.

    A short batch gets fewer shards, because BatchNorm rejects a shard with a single sample.
    """
    count = max(1, min(shards, samples // 2))
    size, longer = divmod(samples, count)
    return [slice(*ends) for ends in pairwise(i * size + min(i, longer) for i in range(count + 1))]


@dataclass(frozen=True)
class Cutting:
    """How batches are cut. With `by_rank`, there is exactly one shard per rank, which may be empty."""

    shards: int
    by_rank: bool = False

    def parts(self, samples: int) -> list[slice]:
        parts = cut(samples, self.shards)
        return parts + [slice(samples, samples)] * (self.shards - len(parts)) if self.by_rank else parts


@dataclass(frozen=True)
class ShardAssignment:
    """Selects one worker's shards of each batch. By default they are a contiguous range."""

    rank: int = 0
    workers: int = 1

    def shards(self, batch: int, count: int) -> range:
        """Return this worker's shard numbers for step `batch`, whose batch has `count` shards."""
        if self.is_idle(batch, count):
            # The batch is too short to give this worker a shard. But the user's code after the shard loop may
            # read variables that the loop sets. So the worker runs a duplicate of the last shard, and the
            # results are discarded.
            return range(count - 1, count)
        return self._assigned(batch, count)

    def is_idle(self, batch: int, count: int) -> bool:
        return self.rank >= count

    def _assigned(self, batch: int, count: int) -> range:
        # The leader takes the last range. The variables that the shard loop leaves behind on the leader then
        # come from the last shard on any number of workers, so reporting `loss.item()` is reproducible.
        busy = min(self.workers, count)
        return range(count - (self.rank + 1) * count // busy, count - self.rank * count // busy)


def owned_shards(rank: int, workers: int, shards: int) -> range:
    """Return the shards whose per-shard state `rank` holds. The leader owns shard 0, which always exists."""
    return range(rank * shards // workers, (rank + 1) * shards // workers)


@dataclass(frozen=True)
class PinnedAssignment(ShardAssignment):
    """From step `from_batch` on, assigns each shard to the worker that owns its per-shard state.

    This holds for a short batch too, even if the load is then uneven.
    """

    total_shards: int = 1  # the number of shards in a full batch
    from_batch: int = 0

    def is_idle(self, batch: int, count: int) -> bool:
        return super().is_idle(batch, count) if batch < self.from_batch else not self._assigned(batch, count)

    def _assigned(self, batch: int, count: int) -> range:
        if batch < self.from_batch:
            return super()._assigned(batch, count)
        # Reverse the order, so that the leader's shard loop ends on shard 0 on any number of workers.
        owned = owned_shards(self.rank, self.workers, self.total_shards)
        return range(owned.start, min(owned.stop, count))[::-1]


@dataclass(frozen=True)
class RoundRobinAssignment(ShardAssignment):
    """Assigns whole batches to the workers in round-robin order."""

    def shards(self, batch: int, count: int) -> range:
        return range(count if batch % self.workers == self.rank else 0)


@dataclass(frozen=True)
class RankAssignment(ShardAssignment):
    """Assigns shard number `rank` to each rank."""

    def shards(self, batch: int, count: int) -> range:
        return range(self.rank, self.rank + 1)
