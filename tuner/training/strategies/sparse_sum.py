"""Ok-Topk's sparse all-reduce (Li and Hoefler, 2022): the largest entries of a sum, in O(k) traffic.

The index range is cut into one region per worker, and each worker sums and forwards the entries in its
region. The choice of regions affects only the traffic, and never the result.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from tuner.training.distributed.process_group import ProcessGroup

# If a threshold selects more than this many times k entries, it is recomputed at once. That keeps the traffic
# bounded.
_MAX_OVERSHOOT = 1.25
_COUNT_TOLERANCE = 0.05
_THRESHOLD_STEP = 1.03
_MAX_IMBALANCE = 1.25


class Sparse(NamedTuple):
    indices: Tensor  # in ascending order
    values: Tensor

    def between(self, start: int, stop: int) -> "Sparse":
        """Return entries `start` to `stop`, counted by position in this list and not by index value."""
        return Sparse(self.indices[start:stop], self.values[start:stop])


def concatenate(parts: Sequence[Sparse]) -> Sparse:
    return Sparse(torch.cat([part.indices for part in parts]), torch.cat([part.values for part in parts]))


def select(vector: Tensor, k: int, threshold: float | None) -> tuple[Sparse, float]:
    """Return about k entries of the largest magnitude, and the threshold for the next call.

    If `threshold` is None, this returns the exact top k and any ties.
    """
    magnitudes = vector.abs()
    indices = _at_least(magnitudes, threshold or 0.0)
    if threshold is None or len(indices) > _MAX_OVERSHOOT * k:
        threshold = _kth_largest(magnitudes[indices], k)
        indices = indices[magnitudes[indices] >= threshold]
    narrow = indices.to(torch.int32 if len(vector) < 2**31 else torch.int64)
    return Sparse(narrow, vector[indices]), _adjust_threshold(threshold, len(indices), k)


def cut_regions(group: ProcessGroup, selections: Iterable[Sparse], length: int) -> list[int]:
    """Return the `group.size + 1` region boundaries.

    Each shard proposes boundaries that split its own selection evenly, and the proposals are averaged.
    """
    ranks = range(1, group.size)
    local = [
        [int(indices[rank * len(indices) // group.size]) for rank in ranks]
        for indices, _ in selections
        if len(indices)
    ]
    cuts = [cut for peer_value in group.all_gather("cutting regions", local) for cut in peer_value]
    cuts = cuts or [[rank * length // group.size for rank in ranks]]
    return [0, *(sum(column) // len(cuts) for column in zip(*cuts, strict=True)), length]


def largest_of_sum(
    group: ProcessGroup, selections: dict[int, Sparse], regions: list[int], k: int, threshold: float | None
) -> tuple[Sparse, float]:
    """Return, on every worker, what `select` would return for the sum of all shards' selections."""
    sums = _reduce_region(group, selections, regions)
    local = _filter_entries(sums, threshold or 0.0)
    counts = group.all_gather("counting sums", len(local.values))
    if threshold is None or sum(counts) > _MAX_OVERSHOOT * k:
        magnitudes = local.values.abs()
        # Sending k + 1 values shows whether there are more than k in total.
        largest = group.all_gather(
            "the threshold", magnitudes.topk(min(k + 1, len(magnitudes)), sorted=False).values
        )
        threshold = _kth_largest(torch.cat(largest), k)
        local = _filter_entries(local, threshold)
        counts = [int((peer_value >= threshold).sum()) for peer_value in largest]
        if max(counts) > k:  # there may be more ties than were sent
            counts = group.all_gather("counting ties", len(local.values))
    # Rebalancing does not help two workers: one would only get back the entries that it had just sent.
    if group.size > 2 and max(counts) * group.size > _MAX_IMBALANCE * sum(counts):
        local = _rebalance(group, local, counts)
    return concatenate(group.all_gather("gathering sums", local)), _adjust_threshold(
        threshold, sum(counts), k
    )


def _reduce_region(group: ProcessGroup, selections: dict[int, Sparse], regions: list[int]) -> Sparse:
    outgoing: list[dict[int, Sparse]] = [{} for _ in range(group.size)]
    for shard, selection in selections.items():
        offsets = torch.searchsorted(selection.indices, selection.indices.new_tensor(regions)).tolist()
        for parts, ends in zip(outgoing, pairwise(offsets), strict=True):
            parts[shard] = selection.between(*ends)
    incoming = {
        s: part for peer_value in group.all_to_all("splitting", outgoing) for s, part in peer_value.items()
    }
    parts_in_order = [part for _, part in sorted(incoming.items())]
    indices, offsets = concatenate(parts_in_order).indices.unique(return_inverse=True)
    sums = parts_in_order[0].values.new_zeros(len(indices))
    for part, at in zip(parts_in_order, offsets.split([len(p.values) for p in parts_in_order]), strict=True):
        sums[at] += part.values
    return Sparse(indices, sums)


def _rebalance(group: ProcessGroup, local: Sparse, counts: list[int]) -> Sparse:
    """Redistribute the entries evenly among the workers, and keep their order."""
    first, total = list(accumulate(counts, initial=0))[group.rank], sum(counts)
    ends = [max(0, rank * total // group.size - first) for rank in range(group.size + 1)]
    return concatenate(group.all_to_all("balancing", [local.between(*pair) for pair in pairwise(ends)]))


def _filter_entries(entries: Sparse, threshold: float) -> Sparse:
    offsets = _at_least(entries.values.abs(), threshold)
    return Sparse(entries.indices[offsets], entries.values[offsets])


def _at_least(magnitudes: Tensor, threshold: float) -> Tensor:
    """Return the positions of the magnitudes that reach the threshold. Zeros are always left out."""
    return (
        ((magnitudes >= threshold) if threshold >= torch.finfo(magnitudes.dtype).tiny else magnitudes)
        .nonzero()
        .flatten()
    )


def _kth_largest(magnitudes: Tensor, k: int) -> float:
    """Return the k-th largest magnitude, or 0 if there are at most k."""
    return float(magnitudes.topk(k, sorted=False).values.min()) if len(magnitudes) > k else 0.0


def _adjust_threshold(threshold: float, count: int, k: int) -> float:
    if abs(count - k) <= _COUNT_TOLERANCE * k:
        return threshold
    return threshold * _THRESHOLD_STEP if count > k else threshold / _THRESHOLD_STEP
