"""Describes the sweeps to the allocator, and turns its answer into leases, pauses and prompts to resize."""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from tuner.allocation.allocator import allocate
from tuner.allocation.model import (
    Allocation,
    Change,
    Demand,
    Places,
    Running,
    Start,
    Waiting,
    devices_of,
    places_of,
    size_on,
)
from tuner.allocation.reversals import Reversals
from tuner.allocation.turns import TimeSlicer
from tuner.engine.controller import tail
from tuner.engine.controller.lease import Lease, Prompt
from tuner.engine.controller.memory_admission import MemoryAdmission
from tuner.engine.controller.sweep_state import SweepState
from tuner.engine.workers.pool import Pool, Reservation
from tuner.runtime.worker_group import Cause
from tuner.states import Request, State

# If the allocation function gives another size than the allocator expects, it is asked again after this long.
_ASK_AGAIN_SECONDS = 1.0


class Dispatcher:
    """`always_prompt` is for a custom allocation function, whose answers cannot be foreseen."""

    def __init__(self, pool: Pool, clock: Callable[[], float], always_prompt: bool = False) -> None:
        self._pool, self._clock, self._always_prompt = pool, clock, always_prompt
        self._time_slicer, self._memory = TimeSlicer(), MemoryAdmission(pool)
        self._wanting: frozenset[str] = frozenset()
        self._allocated_at = clock()
        self._numbers = itertools.count(1)
        self._loaded_by: object = None
        self._keeping_gpus = 0  # the count of suspended trials that do

    def reallocate(self, sweeps: Sequence[SweepState]) -> None:
        """Move towards the allocator's answer as far as the free slots allow.

        The answer may count on slots that other trials have yet to leave, so call this again when they have.
        """
        now, passed = self._clock(), self._clock() - self._allocated_at
        for sweep in sweeps:
            self._resume_on_kept_workers(sweep)
        self._note_loads([lease for sweep in sweeps for lease in sweep.leases.values() if not lease.ending])
        names = Counter(sweep.name for sweep in sweeps)
        demands = [
            _demand(sweep, now, self._models_to_keep(sweep), names[sweep.name] > 1) for sweep in sweeps
        ]
        demands = self._memory.limit(sweeps, demands)
        demands = self._time_slicer.advance(passed, self._pool.capacity, demands, self._wanting)
        kept = [demand for sweep in sweeps if (demand := _kept_workers(sweep)).running]
        self._keeping_gpus = sum(len(demand.running) for demand in kept)
        plan = allocate(self._pool.nodes, [*demands, *kept], self._pool.gpu_models)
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
                    sweep.has_swapped |= change.is_swap
                    lease.preempt(change.reason)
                if sweep.intent(lease).pinned:  # the user's changes of size are no reversals
                    lease.pace.reversals = Reversals()
                lease.prompt = self._prompt(sweep, lease, change, plan)
                lease.has_tune_trial |= lease.prompt is not None or sweep.has_long_leases

    def resize(self, sweep: SweepState, lease: Lease, number: int, size: int | None, iteration: int) -> None:
        """Place the size with which Tune's scheduler has answered the prompt of this number."""
        if not (prompt := lease.prompt) or prompt.number != number or not lease.resizable:
            return
        lease.prompt, places, reason = None, prompt.places, prompt.reason
        workers, each = lease.workers, sweep.spec.workers.each
        if size != prompt.expected or places == lease.places:
            lease.prompt_after = self._clock() + _ASK_AGAIN_SECONDS
        if size != prompt.expected:
            most = min(sweep.size_limit(lease.trial_id), prompt.budget.workers)
            size = max(sweep.spec.workers.min, min(size or len(workers), most))
            places = (lease.places + self._pool.free_places(each, near=lease.nodes[0]))[:size]
            reason = "the allocation function chose this size"
        if len(places) != len(workers) and self._may_add(sweep, lease, added := places[len(workers) :]):
            workers = [*workers[: len(places)], *self._pool.reserve(added, sweep.kind, sweep.id)]
            lease.resize(workers, Cause(reason, iteration, prompt.decided_at))

    def reason_for_waiting(self, sweep: SweepState) -> str | None:
        if blocked := [reason for lease in sweep.leases.values() for reason in lease.blocked.values()]:
            return f"its trials wait because {blocked[0]}"
        if (problem := sweep.problem or self._memory.reasons.get(sweep.id)) or sweep.leases:
            return problem
        if not (sweep.runnable or sweep.to_create):
            is_paused = any(intent.request is Request.PAUSE for intent in sweep.intents.values())
            return "it waits for its paused trials" if is_paused and sweep.request is Request.RUN else None
        if mistake := sweep.spec.workers.capacity_error(list(self._pool.nodes.values())):
            return f"it cannot run until the cluster grows: {mistake.message}"
        workers = sweep.spec.workers
        slots = workers.min * workers.cpus
        if not workers.gpus:
            return "it waits for other sweeps to free slots" + (
                f": a trial needs {slots} at once" * (slots > 1)
            )
        if (most := max(self._pool.room_by_model(workers.each).values(), default=0)) < workers.min:
            lack = f"a trial needs {workers.min} workers on GPUs of one model, and there is room for {most}"
            return f"it cannot run until the cluster grows: {lack}"
        awaited = {sweep.intents[trial_id].gpu_model or "" for trial_id in sweep.runnable}
        if not sweep.to_create and awaited <= self._models_to_keep(sweep):
            return f"its trials wait for the model of GPU that they began on: {', '.join(sorted(awaited))}"
        need = f"{workers.min} x {workers.gpus:g} GPUs and {slots} slot{'s' * (slots > 1)}"
        kept = ". Trials that are paused in place keep their GPUs until they end" * bool(self._keeping_gpus)
        return f"it waits for other sweeps to free slots or GPUs: a trial needs {need}{kept}"

    def _note_loads(self, leases: Sequence[Lease]) -> None:
        nodes, held = self._pool.nodes, Counter[str]()
        before, self._loaded_by = self._loaded_by, (nodes, [lease.number for lease in leases])
        has_changed = before != self._loaded_by
        for lease in leases:
            for worker in lease.reservations.values():
                held[worker.node] += worker.size.cpus
        for lease in leases:
            if (workers := lease.workers) and (node := workers[0].node) in nodes:
                own = sum(each.size.cpus for each in lease.reservations.values() if each.node == node)
                lease.pace.note_load((held[node] - own) / max(1, nodes[node].cpus), has_changed)

    def _models_to_keep(self, sweep: SweepState) -> set[str]:
        """A trial that began on one of these models of GPU resumes on it. Others resume on any."""
        workers = sweep.spec.workers
        if not workers.gpus or len(rooms := self._pool.room_by_model(workers.each)) < 2:
            return set()
        return {model for model, room in rooms.items() if model and room >= workers.min}

    def _prompt(
        self, sweep: SweepState, lease: Lease, change: Change | None, plan: Allocation
    ) -> Prompt | None:
        if not lease.resizable or not (change or self._always_prompt) or self._clock() < lease.prompt_after:
            return None
        places = places_of(change.nodes, change.devices) if change else lease.places
        expected = plan.sizes[str(lease.number)]
        if not self._may_add(sweep, lease, places[len(lease.nodes) :]):
            return None
        old = lease.prompt  # its answer is still good if it asks the same
        is_same = old and (old.expected, old.places) == (expected, places)
        number, at = (
            (old.number, old.decided_at) if old and is_same else (next(self._numbers), time.monotonic())
        )
        return Prompt(number, plan.budgets[sweep.id], expected, places, change.reason if change else "", at)

    def _may_add(self, sweep: SweepState, lease: Lease, places: Places) -> bool:
        has_slots = self._pool.has_room(places, sweep.spec.workers.each)
        return has_slots and self._memory.may_grow(sweep, lease.trial_id, places)

    def _admit(self, sweep: SweepState, start: Start) -> None:
        places = places_of(start.nodes, start.devices)[: sweep.size_limit(start.trial)]
        is_leaving = start.trial and any(lease.trial_id == start.trial for lease in sweep.leases.values())
        if is_leaving or _is_full(sweep) or not self._pool.has_room(places, sweep.spec.workers.each):
            return
        if start.trial in sweep.suspended:
            places = (
                places
                if self._memory.may_grow(sweep, start.trial, places[1:])
                else places[: sweep.spec.workers.min]
            )
            self._pool.resume((lease := sweep.suspended[start.trial]).leader)
            self._resume(sweep, lease, self._pool.reserve(places[1:], sweep.kind, sweep.id), start.reason)
            return
        if not (places := self._memory.place(sweep, start.trial, places)):
            return
        number, workers = next(self._numbers), self._pool.reserve(places, sweep.kind, sweep.id)
        model = (self._pool.gpu_models[places[0].node] or None) if sweep.kind.size.gpus else None
        sweep.leases[number] = Lease(
            number, start.trial, workers, start.reason, sweep.speeds, self._clock, model
        )
        sweep.leases[number].pausing.has_own_timeouts = sweep.has_own_timeouts
        if sweep.state is not State.RUNNING:
            sweep.revision = None

    def _resume_on_kept_workers(self, sweep: SweepState) -> None:
        if sweep.suspended and sweep.spec.workers.gpus:
            for trial_id in sweep.runnable:
                if trial_id in sweep.suspended and not _is_full(sweep):
                    self._resume(sweep, sweep.suspended[trial_id], [], "it has kept its GPU")

    def _resume(self, sweep: SweepState, lease: Lease, followers: Sequence[Reservation], reason: str) -> None:
        lease.resume(next(self._numbers), [lease.leader, *followers], reason, self._pool.capacity.cpus)
        sweep.leases[lease.number], sweep.revision = sweep.suspended.pop(lease.trial_id or ""), None


def _is_full(sweep: SweepState) -> bool:
    most = sweep.spec.max_concurrent
    return most is not None and sum(bool(lease.reservations) for lease in sweep.leases.values()) >= most


def _kept_workers(sweep: SweepState) -> Demand:
    """The workers that its suspended trials keep. They do not count towards the sweep's share."""
    holding = [lease for lease in sweep.suspended.values() if lease.reservations]
    running = [
        Running(str(each.number), (each.leader.node,), False, False, devices=devices_of([each.leader.place]))
        for each in holding
    ]
    return Demand(f"{sweep.id}, suspended", sweep.name, sweep.spec.workers.each, 1, 1, running)


def _demand(sweep: SweepState, now: float, models_to_keep: set[str], shares_name: bool = False) -> Demand:
    spec, waiting = sweep.spec, list(_waiting(sweep, models_to_keep))
    return Demand(
        sweep.id,
        f"{sweep.name} ({sweep.id})" if shares_name else sweep.name,
        spec.workers.each,
        spec.workers.min,
        spec.workers.max,
        running=list(_running(sweep, now)),
        waiting=waiting,
        new=sweep.to_create,
        concurrency=spec.max_concurrent,
        weight=spec.priority,
        favours_best=spec.time_budget is not None,
        typical=sweep.speeds.typical(now),
        # Where models of GPU differ, one trial cannot take just any other's place.
        tail=None if models_to_keep else tail.describe(sweep, waiting, now),
    )


def _waiting(sweep: SweepState, models_to_keep: set[str]) -> Iterator[Waiting]:
    for trial_id in sweep.runnable:
        intent = sweep.intents[trial_id]
        model = intent.gpu_model if intent.gpu_model in models_to_keep else None
        if not (lease := sweep.suspended.get(trial_id)):
            yield Waiting(trial_id, _pin(sweep, trial_id, intent.pinned), model)
        elif not lease.pausing.keeps_worker:
            yield Waiting(trial_id, _pin(sweep, trial_id, intent.pinned), node=lease.leader.node)


def _running(sweep: SweepState, now: float) -> Iterator[Running]:
    least = sweep.spec.workers.min
    for lease in sweep.leases.values():
        if not lease.leaving:
            nodes, trial_id = lease.nodes, lease.trial_id or ""
            yield Running(
                str(lease.number),
                nodes,
                resizable=lease.resizable,
                pausable=lease.pausable,
                restartable=lease.is_restartable,
                pinned=_pin(sweep, trial_id, sweep.intent(lease).pinned),
                max_workers=int(
                    min(sweep.size_limit(trial_id), max(lease.pace.reversals.max_workers, len(nodes), least))
                ),
                curve=sweep.speeds.curve(trial_id, now),
                timed=sweep.speeds.has_timed(trial_id, size_on(nodes)),
                steps_left=lease.pace.steps_left(lease.own_seconds),
                score=lease.score,
                set_up_seconds=lease.join_seconds,
                stall_seconds=lease.pace.stall_seconds,
                unchanged_seconds=now - lease.pace.resized_at,
                devices=devices_of(lease.places),
                confirmed=sweep.speeds.has_confirmed(trial_id, size_on(nodes)),
                reversals=lease.pace.reversals.count,
                rejections=lease.pace.reversals.rejections,
                may_take_workers=lease.pace.reversals.may_take_workers,
                leads=sweep.leads(lease),
            )


def _pin(sweep: SweepState, trial_id: str, pinned: int | None) -> int | None:
    return pinned and min(pinned, sweep.size_limit(trial_id))
