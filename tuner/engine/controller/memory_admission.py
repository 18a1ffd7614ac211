"""Limits what the sweeps ask of the allocator, and what it may start or grow, to what fits in memory."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, repeat

from tuner import sizes
from tuner.allocation.memory import SMALL, Account, Awaited, Holder, Status
from tuner.allocation.model import Demand, Places, Running, nodes_of
from tuner.engine.controller.memory_holders import eligible_nodes, holders
from tuner.engine.controller.sweep_state import SweepState
from tuner.engine.workers.pool import Pool


class MemoryAdmission:
    """A suspended trial has its memory already, so nothing here keeps it from going on."""

    def __init__(self, pool: Pool) -> None:
        self.reasons: dict[str, str] = {}  # by sweep, for those that wait for memory
        self._pool = pool
        self._sweeps: Sequence[SweepState] = ()
        self._awaited: dict[str, Awaited] = {}  # for those of them that run no trial, longest waiting first
        self._gpu_models: dict[str | None, str | None] = {}  # to which waiting trials are bound
        self._limits_small_trials = False

    def limit(self, sweeps: Sequence[SweepState], demands: Sequence[Demand]) -> list[Demand]:
        """Call this before each allocation, so that slots go to the trials that can use them."""
        self._sweeps, self.reasons, held = sweeps, {}, list(holders(sweeps))
        self._gpu_models = {each.id: each.gpu_model for demand in demands for each in demand.waiting}
        waiting = {d.id for d in demands if (d.waiting or d.new) and not d.running}
        self._awaited = {sweep: each for sweep, each in self._awaited.items() if sweep in waiting}
        needs = [*(each.need for each in held), *(each.need for each in self._awaited.values())]
        self._limits_small_trials = math.inf in needs
        demands = [self._limit_starts(*each, held) for each in zip(sweeps, demands, strict=True)]
        must_shrink = self._shrinking_admits_the_first()
        return [self._limit_sizes(*each, held, must_shrink) for each in zip(sweeps, demands, strict=True)]

    def place(self, sweep: SweepState, trial: str | None, planned: Places) -> Places:
        """Return the planned places if the trial fits there, or else others for its least size, or ()."""
        if places := self._find_places(sweep, trial, planned):
            self._awaited.pop(sweep.id, None)
        return places

    def _find_places(self, sweep: SweepState, trial: str | None, planned: Places) -> Places:
        if not self._counts(need := sweep.peaks.need(trial)):
            return planned
        account, workers = self._account(sweep), sweep.spec.workers
        if account.holds(nodes_of(planned), need):
            return planned
        eligible = eligible_nodes(self._pool, sweep, self._gpu_models.get(trial))
        models = self._pool.gpu_models
        for near in {models[node] if workers.gpus else "": node for node in eligible}.values():
            free = self._pool.free_places(workers.each, near)
            if chosen := Counter(account.place(need, workers.min, Counter(nodes_of(free)), eligible)):
                on_node = {node: [place for place in free if place.node == node] for node in chosen}
                return tuple(place for node, count in chosen.items() for place in on_node[node][:count])
        return ()

    def may_grow(self, sweep: SweepState, trial: str | None, added: Places) -> bool:
        if not added or not self._counts(need := sweep.peaks.need(trial)):
            return True
        return self._account(sweep).holds(nodes_of(added), need, may_drop=False)

    def _counts(self, need: float) -> bool:
        return need > SMALL or self._limits_small_trials

    def _account(self, sweep: SweepState, held: Sequence[Holder] | None = None) -> Account:
        first = next(iter(self._awaited), sweep.id)
        awaited = None if first == sweep.id else self._awaited[first]
        return Account(self._pool.memory, holders(self._sweeps) if held is None else held, awaited)

    def _limit_starts(self, sweep: SweepState, demand: Demand, held: Sequence[Holder]) -> Demand:
        """Trials start in their order, so smaller ones cannot keep a large one of their sweep waiting."""
        trials = [each.id for each in demand.waiting if each.id not in sweep.suspended]
        if not any(self._counts(sweep.peaks.need(trial)) for trial in [*trials, None]):
            return demand
        account, least = self._account(sweep, held), demand.min_workers
        slots = Counter({name: node.room_for(demand.each) for name, node in self._pool.nodes.items()})
        free = slots - Counter(node for trial in demand.running for node in trial.nodes[:least])
        has_free_slots = free.total() >= least
        free = free if has_free_slots else slots  # a trial may take turns with one of its sweep
        eligible_for = cache(partial(eligible_nodes, self._pool, sweep))
        for index, trial in enumerate(chain(trials, repeat(None, demand.new))):
            if free.total() < least:
                break
            need, eligible = sweep.peaks.need(trial), eligible_for(self._gpu_models.get(trial))
            if not (nodes := account.place(need, least, free, eligible)):
                is_at_its_limit = len(demand.running) >= (demand.concurrency or math.inf)
                if index == 0 and has_free_slots and not is_at_its_limit:
                    self._note_waiting(sweep, need, eligible, held)
                refused = set(trials[index:])
                waiting = [each for each in demand.waiting if each.id not in refused]
                return replace(demand, waiting=waiting, new=max(0, index - len(trials)), tail=None)
            account.add(nodes, need)
            free -= Counter(nodes)
        return demand

    def _note_waiting(
        self, sweep: SweepState, need: float, eligible: dict[str, int], held: Sequence[Holder]
    ) -> None:
        workers, memory = sweep.spec.workers, self._pool.memory
        if sum(eligible.values()) < workers.min:
            self._awaited.pop(sweep.id, None)
            if workers.memory:
                lack = f"too few nodes have {sizes.display(workers.memory)} of memory (see `workers.memory`)"
                self.reasons[sweep.id] = f"it cannot run until the cluster grows: {lack}"
            return
        node = min(Account(memory, ()).largest(eligible, workers.min))
        if need == math.inf:
            why = "a trial that ran out of memory is to run alone"
        elif need <= SMALL:
            why = "a trial of another sweep ran out of memory, and runs alone"
        else:
            why = f"a worker needs about {_rounded(need)}"
            if node in memory:
                why += f", and all trials together have room for {_rounded(memory[node].room)}"
        is_idle = all(lease.ending for lease in sweep.leases.values())
        self.reasons[sweep.id] = f"{'it waits' if is_idle else 'its further trials wait'} for memory: {why}"
        if is_idle:
            since = max((each.since for each in held), default=0) + 1
            since = self._awaited[sweep.id].since if sweep.id in self._awaited else since
            self._awaited[sweep.id] = Awaited(node, need * workers.min, since)

    def _shrinking_admits_the_first(self) -> bool:
        if not (first := next(iter(self._awaited.values()), None)):
            return False
        staying = (
            each for each in holders(self._sweeps, with_growth=False) if each.status is not Status.ENDING
        )
        return Account(self._pool.memory, staying).count(first.node, first.need) > 0

    def _limit_sizes(
        self, sweep: SweepState, demand: Demand, held: Sequence[Holder], must_shrink: bool
    ) -> Demand:
        needs = {t.id: sweep.peaks.need(sweep.leases[int(t.id)].trial_id) for t in demand.running}
        if demand.max_workers == demand.min_workers or not any(map(self._counts, needs.values())):
            return demand
        account, nodes = self._account(sweep, held), self._pool.nodes
        overbooked = set(filter(account.is_overbooked, nodes))
        spare = cache(lambda need: sum(account.count(node, need, may_drop=False) for node in nodes))

        def limited(trial: Running) -> Running:
            fitting = int(min(len(trial.nodes) + spare(needs[trial.id]), demand.max_workers))
            if trial.pinned:
                return replace(trial, pinned=min(trial.pinned, fitting))
            if needs[trial.id] > SMALL and (must_shrink or overbooked.intersection(trial.nodes)):
                fitting = demand.min_workers
            return replace(trial, max_workers=min(fitting, trial.max_workers or fitting))

        return replace(demand, running=list(map(limited, demand.running)))


def _rounded(size: float) -> str:
    """To two digits, because each change of a sweep's reason is written to SQL."""
    return sizes.display(float(f"{size / sizes.MIB:.2g}") * sizes.MIB)
