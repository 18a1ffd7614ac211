"""Ok-Topk's exchange (Li and Hoefler, 2022): the largest entries of a sum of sparse vectors, in O(k) traffic.

Regions decide which worker adds an entry up and passes it on. They never change the result.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from tuner.training.distributed.process_group import ProcessGroup

# A threshold that lets this many times k through is made exact at once, which keeps traffic bounded.
_MOST_OVER = 1.25
_TOLERATED = 0.05
_NUDGE = 1.03
_IMBALANCE = 1.25


class Sparse(NamedTuple):
    indices: Tensor  # rising
    values: Tensor

    def between(self, start: int, stop: int) -> "Sparse":
        """By place among the entries."""
        return Sparse(self.indices[start:stop], self.values[start:stop])


def joined(parts: Sequence[Sparse]) -> Sparse:
    return Sparse(torch.cat([part.indices for part in parts]), torch.cat([part.values for part in parts]))


def select(vector: Tensor, k: int, threshold: float | None) -> tuple[Sparse, float]:
    """About k of the largest entries, and the threshold for next time. Without one, k and any ties."""
    sizes = vector.abs()
    indices = _at_least(sizes, threshold or 0.0)
    if threshold is None or len(indices) > _MOST_OVER * k:
        threshold = _kth_largest(sizes[indices], k)
        indices = indices[sizes[indices] >= threshold]
    narrow = indices.to(torch.int32 if len(vector) < 2**31 else torch.int64)
    return Sparse(narrow, vector[indices]), _nudged(threshold, len(indices), k)


def cut_regions(group: ProcessGroup, selections: Iterable[Sparse], length: int) -> list[int]:
    """Where each worker's region begins, and the last one ends: the mean of the shards' even cuts."""
    ranks = range(1, group.size)
    ours = [
        [int(indices[rank * len(indices) // group.size]) for rank in ranks]
        for indices, _ in selections
        if len(indices)
    ]
    cuts = [cut for theirs in group.all_gather("cutting regions", ours) for cut in theirs]
    cuts = cuts or [[rank * length // group.size for rank in ranks]]
    return [0, *(sum(column) // len(cuts) for column in zip(*cuts, strict=True)), length]


def largest_of_sum(
    group: ProcessGroup, selections: dict[int, Sparse], regions: list[int], k: int, threshold: float | None
) -> tuple[Sparse, float]:
    """What `select` would take from the sum of all shards' selections, in every worker."""
    sums = _reduce_region(group, selections, regions)
    ours = _from(sums, threshold or 0.0)
    counts = group.all_gather("counting sums", len(ours.values))
    if threshold is None or sum(counts) > _MOST_OVER * k:
        sizes = ours.values.abs()
        # One more than k shows whether there are more than k at all.
        largest = group.all_gather("the threshold", sizes.topk(min(k + 1, len(sizes)), sorted=False).values)
        threshold = _kth_largest(torch.cat(largest), k)
        ours = _from(ours, threshold)
        counts = [int((theirs >= threshold).sum()) for theirs in largest]
        if max(counts) > k:  # ties that were not sent
            counts = group.all_gather("counting ties", len(ours.values))
    # Of two workers, one would only be sent back what it had passed on.
    if group.size > 2 and max(counts) * group.size > _IMBALANCE * sum(counts):
        ours = _balanced(group, ours, counts)
    return joined(group.all_gather("gathering sums", ours)), _nudged(threshold, sum(counts), k)


def _reduce_region(group: ProcessGroup, selections: dict[int, Sparse], regions: list[int]) -> Sparse:
    outgoing: list[dict[int, Sparse]] = [{} for _ in range(group.size)]
    for shard, selection in selections.items():
        places = torch.searchsorted(selection.indices, selection.indices.new_tensor(regions)).tolist()
        for parts, ends in zip(outgoing, pairwise(places), strict=True):
            parts[shard] = selection.between(*ends)
    incoming = {s: part for theirs in group.all_to_all("splitting", outgoing) for s, part in theirs.items()}
    parts_in_order = [part for _, part in sorted(incoming.items())]
    indices, places = joined(parts_in_order).indices.unique(return_inverse=True)
    sums = parts_in_order[0].values.new_zeros(len(indices))
    for part, at in zip(parts_in_order, places.split([len(p.values) for p in parts_in_order]), strict=True):
        sums[at] += part.values
    return Sparse(indices, sums)


def _balanced(group: ProcessGroup, ours: Sparse, counts: list[int]) -> Sparse:
    """The same entries in the same order, spread evenly."""
    first, total = list(accumulate(counts, initial=0))[group.rank], sum(counts)
    ends = [max(0, rank * total // group.size - first) for rank in range(group.size + 1)]
    return joined(group.all_to_all("balancing", [ours.between(*pair) for pair in pairwise(ends)]))


def _from(entries: Sparse, threshold: float) -> Sparse:
    places = _at_least(entries.values.abs(), threshold)
    return Sparse(entries.indices[places], entries.values[places])


def _at_least(sizes: Tensor, threshold: float) -> Tensor:
    """Zeros are never worth sending."""
    return ((sizes >= threshold) if threshold >= torch.finfo(sizes.dtype).tiny else sizes).nonzero().flatten()


def _kth_largest(sizes: Tensor, k: int) -> float:
    """0 if all of them fit."""
    return float(sizes.topk(k, sorted=False).values.min()) if len(sizes) > k else 0.0


def _nudged(threshold: float, count: int, k: int) -> float:
    if abs(count - k) <= _TOLERATED * k:
        return threshold
    return threshold * _NUDGE if count > k else threshold / _NUDGE
