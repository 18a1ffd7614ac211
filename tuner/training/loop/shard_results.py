"""What a shard produced besides its gradients, and the batch's loss and metrics that follow from it.

Values stay tensors until somebody needs the numbers, because reading one makes the host wait for the GPU.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tuner.errors import TrainingError
from tuner.training import tensor_lists
from tuner.training.loop import means
from tuner.training.strategies.noise import InnerProducts, read_products

# Losses are grouped into terms, and each term is divided by its own total weight. Term 0 holds the losses
# that are weighted by sample count. A shard's n-th loss with an explicit `weight` belongs to term n.
BY_SAMPLES = 0


class Loss(NamedTuple):
    term: int
    weight: Any  # a float, or a tensor that is not read yet
    value: Any  # the same


@dataclass
class ShardResult:
    number: int
    losses: list[Loss] = field(default_factory=list)
    records: list[means.Sums | means.Unread] = field(default_factory=list)
    scale: float = 1.0  # the GradScaler's loss scale
    products: InnerProducts | None = None

    def next_weighted_term(self) -> int:
        return 1 + sum(loss.term != BY_SAMPLES for loss in self.losses)


def checked_weight(weight: float) -> float:
    if not 0 <= weight < math.inf:
        raise TrainingError(f"weight must be a finite number, 0 or more, not {weight}")
    return weight


def read_weights(shards: Sequence[ShardResult]) -> None:
    """Read what is needed to combine the gradients. An ordinary step has nothing of that on the device."""
    weights = iter(tensor_lists.read([loss.weight for shard in shards for loss in shard.losses]))
    for shard in shards:
        shard.losses = [loss._replace(weight=checked_weight(next(weights))) for loss in shard.losses]
        shard.products = shard.products and read_products(shard.products)


def read_values(shards: Sequence[ShardResult]) -> None:
    """Read the losses and the recorded values."""
    values = iter(tensor_lists.read([loss.value for shard in shards for loss in shard.losses]))
    for shard in shards:
        shard.losses = [loss._replace(value=next(values)) for loss in shard.losses]
        shard.records = list(map(means.read, shard.records))


def total_weights(shards: Sequence[ShardResult], samples: int) -> dict[int, float]:
    """Return the total weight of each term, in a batch of this many samples."""
    totals: dict[int, float] = {}
    for term, weight, _ in (loss for shard in shards for loss in shard.losses):
        totals[term] = samples if term == BY_SAMPLES else totals.get(term, 0.0) + weight
    return totals


def mean_loss(shards: Sequence[ShardResult], samples: int) -> float:
    read_values(shards)
    totals, mean = total_weights(shards, samples), 0.0
    # Not sum(), whose rounding changed with Python 3.12.
    for term, weight, value in (loss for shard in shards for loss in shard.losses):
        mean += value * (weight / totals[term]) if weight else 0.0
    return mean


def mean_records(shards: Sequence[ShardResult]) -> dict[str, float]:
    return means.means(means.read(record) for shard in shards for record in shard.records)


def shares(shards: Sequence[ShardResult], totals: dict[int, float]) -> list[float]:
    """Return each shard's fraction of the batch's weight."""
    parts = [math.fsum(weight / totals[term] for term, weight, _ in s.losses if weight) for s in shards]
    whole = math.fsum(parts) or 1.0
    return [part / whole for part in parts]
