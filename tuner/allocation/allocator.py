"""Weighted fair sharing: the sweep that has been granted the least so far makes the next claim.

A share is counted in the sweep's scarcest resource. Workers cannot be divided, so shares that do not come
out whole are evened out over time, through each sweep's `lead`.
"""

import heapq
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from tuner.allocation import reasons
from tuner.allocation.claims import Claim, Claims
from tuner.allocation.model import Allocation, Budget, Demand
from tuner.allocation.placement import Placement
from tuner.allocation.sizing import Sizing
from tuner.resources import Resources


def allocate(nodes: Mapping[str, Resources], sweeps: Sequence[Demand]) -> Allocation:
    """Earlier sweeps win ties. Running trials must fit the nodes as they are."""
    total = sum(nodes.values(), Resources(0))

    @cache
    def rooms(each: Resources) -> list[int]:
        return [node.room_for(each) for node in nodes.values()]

    per_node = [max(rooms(sweep.each), default=0) for sweep in sweeps]
    sizings = list(map(Sizing, sweeps, per_node))
    most_starts = [total.cpus if sum(rooms(sweep.each)) >= sweep.min_workers else 0 for sweep in sweeps]
    grants = _Grants(total)
    granted = fair = grants.run(list(map(Claims, sweeps, sizings, most_starts)), immovable_first=False)
    immovable = any(
        not t.movable and t.id not in claims.sizes for claims in fair for t in claims.sweep.running
    )
    if immovable:
        # Some trials hold more than their share and cannot be paused. Until they end, no sweep starts
        # more than its fair share of trials. Otherwise small trials could keep a large one out for ever.
        most_starts, grants = [len(claims.starts) for claims in fair], _Grants(total)
        granted = grants.run(list(map(Claims, sweeps, sizings, most_starts)), immovable_first=True)
    wanting = frozenset(c.sweep.id for c in (*fair, *granted) if c.wanting)
    return replace(
        reasons.explained(sweeps, Placement(nodes, granted), wanting),
        budgets={
            claims.sweep.id: Budget(claims.sweep, grants.budget(claims), room, starts, immovable)
            for claims, room, starts in zip(granted, per_node, most_starts, strict=True)
        },
        sizes={trial: size for claims in granted for trial, size in claims.sizes.items()},
    )


def sizes_within(budget: Budget) -> dict[str, int]:
    """Divide a sweep's budget among its trials. Returns the size of each running trial that goes on."""
    sweep = budget.sweep
    claims = Claims(sweep, Sizing(sweep, budget.per_node), budget.most_starts)
    _Grants(sweep.each * budget.workers).run([claims], immovable_first=budget.immovable_first)
    return claims.sizes


def worker_share(each: Resources, total: Resources) -> float:
    """One worker in slots, where all the GPUs are worth as much as all the slots."""
    return max(each.cpus, each.gpus * total.cpus / total.gpus if total.gpus else 0)


class _Grants:
    """Grants claims in fair order, for as long as the resources last."""

    def __init__(self, total: Resources) -> None:
        self._total = total
        self._cpus, self._gpus = total.cpus, total.gpus
        self._workers: dict[Claims, int] = {}

    def run(self, sweeps: list[Claims], *, immovable_first: bool) -> list[Claims]:
        for claims in sweeps:
            self._workers[claims] = 0
            for trial in claims.sweep.running:
                if trial.pinned or (immovable_first and not trial.movable):
                    held = len(trial.nodes)
                    claims.sizes[trial.id] = min(held, trial.pinned or held) if trial.movable else held
                    self._take(claims, claims.sizes[trial.id])
        self._share([(claims, claims.pins()) for claims in sweeps])
        self._share([(claims, claims.rest()) for claims in sweeps])
        return sweeps

    def budget(self, claims: Claims) -> int:
        """The workers that this sweep was granted, plus those that no sweep has claimed."""
        return self._workers[claims] + Resources(self._cpus, self._gpus).room_for(claims.sweep.each)

    def _share(self, sources: list[tuple[Claims, Generator[Claim, bool, None]]]) -> None:
        costs = [worker_share(claims.sweep.each, self._total) / claims.sweep.weight for claims, _ in sources]

        def entry(index: int, claim: Claim) -> tuple[float, int, int]:
            claims = sources[index][0]
            # Half of a claim for new workers counts as granted, so that a near tie moves no worker.
            workers = self._workers[claims] + (0 if claim.held else claim.workers / 2)
            return workers * costs[index] + claims.sweep.lead, index, claim.workers

        firsts = (next(source, None) for _, source in sources)
        heap = [entry(index, claim) for index, claim in enumerate(firsts) if claim]
        heapq.heapify(heap)
        while heap:
            _, index, workers = heap[0]
            claims, source = sources[index]
            fits = self._take(claims, workers)
            try:
                heapq.heapreplace(heap, entry(index, source.send(fits)))
            except StopIteration:
                heapq.heappop(heap)

    def _take(self, claims: Claims, workers: int) -> bool:
        each = claims.sweep.each
        cpus, gpus = each.cpus * workers, each.gpus * workers
        if cpus > self._cpus or gpus > self._gpus:
            claims.wanting = True
            return False
        self._cpus -= cpus
        self._gpus -= gpus
        self._workers[claims] += workers
        return True
