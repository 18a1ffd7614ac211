"""Describes the sweeps to the allocator, and turns its answer into leases, pauses and prompts to resize."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from tuner.allocation.allocator import allocate
from tuner.allocation.model import Allocation, Change, Demand, Running, Start, Waiting, size_on
from tuner.allocation.turns import TimeSlicer
from tuner.engine.controller.lease import Lease, Prompt
from tuner.engine.controller.sweep_state import SweepState
from tuner.engine.workers.pool import Pool
from tuner.runtime.worker_group import Cause
from tuner.states import Request, State

# If the allocation function gives another size than the allocator expects, it is asked again after this long.
_ASK_AGAIN_SECONDS = 1.0


class Dispatcher:
    """`always_prompt` is for a custom allocation function, whose answers cannot be foreseen."""

    def __init__(self, pool: Pool, clock: Callable[[], float], always_prompt: bool = False) -> None:
        self._pool, self._clock, self._always_prompt = pool, clock, always_prompt
        self._time_slicer = TimeSlicer()
        self._wanting: frozenset[str] = frozenset()
        self._allocated_at = clock()
        self._numbers = itertools.count(1)

    def reallocate(self, sweeps: Sequence[SweepState]) -> None:
        """Move towards the allocator's answer as far as the free slots allow.

        The answer may count on slots that other trials have yet to leave, so call this again when they have.
        """
        now, passed = self._clock(), self._clock() - self._allocated_at
        demands = [_demand(sweep, now) for sweep in sweeps]
        demands = self._time_slicer.advance(passed, self._pool.capacity, demands, self._wanting)
        plan = allocate(self._pool.nodes, demands)
        self._allocated_at, self._wanting = now, plan.wanting
        by_id = {sweep.id: sweep for sweep in sweeps}
        # If there is not yet room for all starts, the sweep with the smallest share goes first.
        share = {sweep.id: len(sweep.leases) / sweep.spec.priority for sweep in sweeps}
        for start in sorted(plan.starts, key=lambda start: share[start.sweep]):
            self._admit(by_id[start.sweep], start)
        changes = {int(change.trial): change for change in plan.changes}
        for sweep in sweeps:
            for lease in sweep.leases.values():
                if (change := changes.get(lease.number)) and not change.nodes:
                    lease.preempted = change.reason
                    lease.ask(Request.PAUSE, change.reason)
                lease.prompt = self._prompt(sweep, lease, change, plan)

    def resize(self, sweep: SweepState, lease: Lease, number: int, size: int | None, iteration: int) -> None:
        """Place the size with which Tune's scheduler has answered the prompt of this number."""
        if not (prompt := lease.prompt) or prompt.number != number or not lease.resizable:
            return
        lease.prompt, nodes, reason = None, prompt.nodes, prompt.reason
        workers, each = lease.workers, sweep.spec.workers.each
        if size != prompt.expected or nodes == lease.nodes:
            lease.prompt_after = self._clock() + _ASK_AGAIN_SECONDS
        if size != prompt.expected:
            most = min(sweep.size_limit(lease.trial_id), prompt.budget.workers)
            size = max(sweep.spec.workers.min, min(size or len(workers), most))
            nodes = (lease.nodes + self._pool.free_nodes(each, near=lease.nodes[0]))[:size]
            reason = "the allocation function chose this size"
        if len(nodes) != len(workers) and self._pool.has_room(added := nodes[len(workers) :], each):
            workers = [*workers[: len(nodes)], *self._pool.reserve(added, sweep.kind)]
            lease.resize(workers, Cause(reason, iteration))

    def reason_for_waiting(self, sweep: SweepState) -> str | None:
        if blocked := [reason for lease in sweep.leases.values() for reason in lease.blocked.values()]:
            return f"its trials wait because {blocked[0]}"
        if sweep.problem or sweep.leases or not (sweep.runnable or sweep.to_create):
            return sweep.problem
        if mistake := sweep.spec.workers.capacity_error(list(self._pool.nodes.values())):
            return f"it cannot run until the cluster grows: {mistake.message}"
        return "it waits for other sweeps to free slots"

    def _prompt(
        self, sweep: SweepState, lease: Lease, change: Change | None, plan: Allocation
    ) -> Prompt | None:
        if not lease.resizable or not (change or self._always_prompt) or self._clock() < lease.prompt_after:
            return None
        nodes, expected = change.nodes if change else lease.nodes, plan.sizes[str(lease.number)]
        if not self._pool.has_room(nodes[len(lease.nodes) :], sweep.spec.workers.each):
            return None
        old = lease.prompt  # its answer is still good if it asks the same
        number = old.number if old and (old.expected, old.nodes) == (expected, nodes) else next(self._numbers)
        return Prompt(number, plan.budgets[sweep.id], expected, nodes, change.reason if change else "")

    def _admit(self, sweep: SweepState, start: Start) -> None:
        nodes, most = start.nodes[: sweep.size_limit(start.trial)], sweep.spec.max_concurrent
        is_leaving = start.trial and any(lease.trial_id == start.trial for lease in sweep.leases.values())
        is_full = most and sum(bool(lease.reservations) for lease in sweep.leases.values()) >= most
        if is_leaving or is_full or not self._pool.has_room(nodes, sweep.spec.workers.each):
            return
        number, workers = next(self._numbers), self._pool.reserve(nodes, sweep.kind)
        sweep.leases[number] = Lease(number, start.trial, workers, start.reason, sweep.speeds, self._clock)
        if sweep.state is not State.RUNNING:
            sweep.revision = None


def _demand(sweep: SweepState, now: float) -> Demand:
    spec = sweep.spec
    return Demand(
        sweep.id,
        sweep.name,
        spec.workers.each,
        spec.workers.min,
        spec.workers.max,
        running=list(_running(sweep, now)),
        waiting=[Waiting(name, _pin(sweep, name, sweep.intents[name].pinned)) for name in sweep.runnable],
        new=sweep.to_create,
        concurrency=spec.max_concurrent,
        weight=spec.priority,
        favours_best=spec.time_budget is not None,
        typical=sweep.speeds.typical(now),
    )


def _running(sweep: SweepState, now: float) -> Iterator[Running]:
    for lease in sweep.leases.values():
        if not lease.leaving:
            nodes, trial_id = lease.nodes, lease.trial_id or ""
            yield Running(
                str(lease.number),
                nodes,
                movable=lease.resizable,
                pinned=_pin(sweep, trial_id, sweep.intent(lease).pinned),
                max_workers=sweep.size_limit(trial_id),
                curve=sweep.speeds.curve(trial_id, now),
                timed=sweep.speeds.has_timed(trial_id, size_on(nodes)),
                steps_left=lease.steps_left,
                score=lease.score,
                set_up_seconds=lease.set_up_seconds,
                stall_seconds=lease.stall_seconds,
                unchanged_seconds=now - lease.resized_at,
            )


def _pin(sweep: SweepState, trial_id: str, pinned: int | None) -> int | None:
    return pinned and min(pinned, sweep.size_limit(trial_id))
