"""How a batch is cut into shards, and which worker takes which."""

from dataclasses import dataclass
from itertools import pairwise


def cut(samples: int, shards: int) -> list[slice]:
    """Even parts, the longer ones first. None has a single sample, which BatchNorm would refuse."""
    count = max(1, min(shards, samples // 2))
    size, longer = divmod(samples, count)
    return [slice(*ends) for ends in pairwise(i * size + min(i, longer) for i in range(count + 1))]


@dataclass(frozen=True)
class Cutting:
    """With `by_rank`, a shard is one rank's part of a batch, which may be empty."""

    shards: int
    by_rank: bool = False

    def parts(self, samples: int) -> list[slice]:
        parts = cut(samples, self.shards)
        return parts + [slice(samples, samples)] * (self.shards - len(parts)) if self.by_rank else parts


@dataclass(frozen=True)
class Share:
    """One worker's part of every batch: a contiguous run of its shards."""

    rank: int = 0
    workers: int = 1
    first_batch: int | None = None  # that this worker's process sees

    def shards(self, batch: int, count: int) -> range:
        if self.is_idle(batch, count):
            # A short batch leaves this worker idle. But code after the shard loop may use variables that
            # the loop sets, so the first time it runs through a stand-in, whose results are dropped.
            return range(count - 1, count) if batch == self.first_batch else range(0)
        return self._run(batch, count)

    def is_idle(self, batch: int, count: int) -> bool:
        return self.rank >= count

    def _run(self, batch: int, count: int) -> range:
        # The leader takes the last run. So whatever the shard loop leaves in its local variables
        # comes from the last shard on any number of workers, and reporting `loss.item()` is exact.
        busy = min(self.workers, count)
        return range(count - (self.rank + 1) * count // busy, count - self.rank * count // busy)


def home(rank: int, workers: int, shards: int) -> range:
    """The shards whose state this worker keeps. The leader has shard 0, which every batch has."""
    return range(rank * shards // workers, (rank + 1) * shards // workers)


@dataclass(frozen=True)
class AtHome(Share):
    """From batch `since` on, a shard goes to the worker that keeps its state, however short the batch."""

    of: int = 1  # shards in a whole batch
    since: int = 0

    def is_idle(self, batch: int, count: int) -> bool:
        return super().is_idle(batch, count) if batch < self.since else not self._run(batch, count)

    def _run(self, batch: int, count: int) -> range:
        if batch < self.since:
            return super()._run(batch, count)
        # Backwards, so that the leader's loop ends on shard 0 on any number of workers.
        kept = home(self.rank, self.workers, self.of)
        return range(kept.start, min(kept.stop, count))[::-1]


@dataclass(frozen=True)
class Turns(Share):
    """Whole batches, which the workers take in turn."""

    def shards(self, batch: int, count: int) -> range:
        return range(count if batch % self.workers == self.rank else 0)


@dataclass(frozen=True)
class OwnPart(Share):
    """The one shard that has this rank's number."""

    def shards(self, batch: int, count: int) -> range:
        return range(self.rank, self.rank + 1)
