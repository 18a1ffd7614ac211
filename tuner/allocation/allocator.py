"""Weighted fair sharing: the sweep that has been granted the least so far makes the next claim.

A share is counted in the sweep's scarcest resource. Workers cannot be divided, so shares that do not come
out whole are evened out over time, through each sweep's `lead`.
"""

import heapq
import math
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from tuner.allocation import reasons, slicing
from tuner.allocation.claims import Claim, Claims
from tuner.allocation.model import Allocation, Budget, Demand, Places
from tuner.allocation.packing import GpuPacking
from tuner.allocation.placement import Placement
from tuner.allocation.sizing import Sizing
from tuner.resources import Resources


def allocate(
    nodes: Mapping[str, Resources], sweeps: Sequence[Demand], gpu_models: Mapping[str, str] | None = None
) -> Allocation:
    """Earlier sweeps win ties. Running trials must fit the nodes as they are. `gpu_models` is by node."""
    models = {name: (gpu_models or {}).get(name, "") for name in nodes}
    sweeps = _with_awaited_models_last(sweeps, models)
    passed_over: set[str] = set()
    while True:
        allocation, placement = _allocate(nodes, sweeps, models)
        # A trial that waits for its node or model of GPU must not keep a share that other trials could use.
        if not (busy := placement.busy):
            allocation = replace(allocation, wanting=allocation.wanting | passed_over)
            return replace(allocation, changes=[*allocation.changes, *slicing.swaps(sweeps, allocation)])
        started = {start.trial for start in allocation.starts}
        passed_over |= {sweep for sweep, _ in busy}
        sweeps = [
            replace(s, waiting=[w for w in s.waiting if w.id in started or (s.id, w.needs) not in busy])
            for s in sweeps
        ]


def _with_awaited_models_last(sweeps: Sequence[Demand], models: Mapping[str, str]) -> Sequence[Demand]:
    """A sweep that must give up GPUs then gives up those of a model that a trial waits for."""
    if not (awaited := {trial.gpu_model for sweep in sweeps for trial in sweep.waiting} - {None}):
        return sweeps
    return [
        replace(sweep, running=sorted(sweep.running, key=lambda trial: models[trial.nodes[0]] in awaited))
        if sweep.each.gpus
        else sweep
        for sweep in sweeps
    ]


def _allocate(
    nodes: Mapping[str, Resources], sweeps: Sequence[Demand], models: Mapping[str, str]
) -> tuple[Allocation, Placement]:
    total = sum(nodes.values(), Resources(0))

    @cache
    def rooms(each: Resources) -> tuple[int, int]:
        """The most workers that one node has room for, and the most that one trial could have."""
        on_nodes = {name: node.room_for(each) for name, node in nodes.items()}
        by_model: Counter[str] = Counter()
        for name, room in on_nodes.items():
            by_model[models[name] if each.gpus else ""] += room
        return max(on_nodes.values(), default=0), max(by_model.values(), default=0)

    per_node = [rooms(sweep.each)[0] for sweep in sweeps]
    sizings = list(map(Sizing, sweeps, per_node))
    most_starts = [total.cpus if rooms(sweep.each)[1] >= sweep.min_workers else 0 for sweep in sweeps]
    grants = _Grants(total)
    granted = fair = grants.run(list(map(Claims, sweeps, sizings, most_starts)), immovable_first=False)
    immovable = any(
        not t.pausable and t.id not in claims.sizes for claims in fair for t in claims.sweep.running
    )
    if immovable:
        # Some trials hold more than their share and cannot be paused. Until they end, no sweep starts
        # more than its fair share of trials. Otherwise small trials could keep a large one out for ever.
        most_starts, grants = [len(claims.starts) for claims in fair], _Grants(total)
        granted = grants.run(list(map(Claims, sweeps, sizings, most_starts)), immovable_first=True)
    wanting = frozenset(c.sweep.id for c in (*fair, *granted) if c.wanting)
    placement = Placement(nodes, granted, models)
    wanting |= placement.unplaced
    allocation = replace(
        reasons.explained(sweeps, placement, wanting),
        budgets={
            claims.sweep.id: Budget(claims.sweep, grants.budget(claims), room, starts, immovable)
            for claims, room, starts in zip(granted, per_node, most_starts, strict=True)
        },
        sizes={trial: size for claims in granted for trial, size in claims.sizes.items()},
    )
    return allocation, placement


def sizes_within(budget: Budget) -> dict[str, int]:
    """Divide a sweep's budget among its trials. Returns the size of each running trial that goes on."""
    sweep = budget.sweep
    claims = Claims(sweep, Sizing(sweep, budget.per_node), budget.most_starts)
    # CPUs alone bound the count, since every worker is given GPUs of its own here.
    total = Resources(sweep.each.cpus, math.ceil(sweep.each.gpus)) * budget.workers
    _Grants(total).run([claims], immovable_first=budget.immovable_first)
    return claims.sizes


def worker_share(each: Resources, total: Resources) -> float:
    """One worker in slots, where all the GPUs are worth as much as all the slots.

    A fraction counts with the remainder that its like cannot use: 0.4 as half a GPU, and 0.6 as a whole one.
    """
    gpus = 1 / (1 // each.gpus) if each.gpu_units else int(each.gpus)
    return max(each.cpus, gpus * total.cpus / int(total.gpus) if total.gpus else 0)


class _Grants:
    """Grants claims in fair order, for as long as the resources last."""

    def __init__(self, total: Resources) -> None:
        self._total = total
        self._cpus, self._gpus = total.cpus, GpuPacking(total)
        self._workers: dict[Claims, int] = {}

    def run(self, sweeps: list[Claims], *, immovable_first: bool) -> list[Claims]:
        for claims in sweeps:
            self._workers[claims] = 0
            for trial in claims.sweep.running:
                if trial.pinned or (immovable_first and not trial.pausable):
                    claims.sizes[trial.id] = claims.least_kept(trial)
                    self._take(claims, claims.sizes[trial.id], trial.places)
        self._share([(claims, claims.pins()) for claims in sweeps])
        self._share([(claims, claims.rest()) for claims in sweeps])
        return sweeps

    def budget(self, claims: Claims) -> int:
        """The workers that this sweep was granted, plus those that no sweep has claimed."""
        each = claims.sweep.each
        unclaimed = self._cpus // each.cpus
        return self._workers[claims] + (min(unclaimed, self._gpus.count(each)) if each.gpus else unclaimed)

    def _share(self, sources: list[tuple[Claims, Generator[Claim, bool, None]]]) -> None:
        costs = [worker_share(claims.sweep.each, self._total) / claims.sweep.weight for claims, _ in sources]

        def entry(index: int, claim: Claim) -> tuple[float, int, Claim]:
            claims = sources[index][0]
            # Half of a claim for new workers counts as granted, so that a near tie moves no worker.
            workers = self._workers[claims] + (0 if claim.held else claim.workers / 2)
            return workers * costs[index] + claims.sweep.lead, index, claim

        firsts = (next(source, None) for _, source in sources)
        heap = [entry(index, claim) for index, claim in enumerate(firsts) if claim]
        heapq.heapify(heap)
        while heap:
            _, index, claim = heap[0]
            claims, source = sources[index]
            fits = self._take(claims, claim.workers, claim.places)
            try:
                heapq.heapreplace(heap, entry(index, source.send(fits)))
            except StopIteration:
                heapq.heappop(heap)

    def _take(self, claims: Claims, workers: int, places: Places) -> bool:
        each = claims.sweep.each
        cpus = each.cpus * workers
        if cpus > self._cpus or (each.gpus and not self._gpus.add(each, workers, places)):
            claims.wanting = True
            return False
        self._cpus -= cpus
        self._workers[claims] += workers
        return True
