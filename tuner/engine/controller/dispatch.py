"""Describes the sweeps to the allocator, and turns its answer into offers and new leases."""

import itertools
import time
from collections.abc import Iterator, Sequence

from tuner.allocation.allocator import allocate
from tuner.allocation.model import Change, Demand, Running, Start, Waiting, size_on
from tuner.allocation.turns import Turns
from tuner.engine.controller.lease import Lease
from tuner.engine.controller.sweep_state import ActiveSweep
from tuner.engine.messages import Admission, Terms
from tuner.engine.workers.pool import Pool
from tuner.states import Request, State


class Dispatcher:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._turns = Turns()
        self._wanting: frozenset[str] = frozenset()
        self._allocated_at = time.monotonic()
        self._lease_numbers = itertools.count(1)

    def pass_on_requests(self, sweeps: Sequence[ActiveSweep], stopping: bool) -> None:
        for sweep in sweeps:
            for lease in sweep.leases.values():
                wish = sweep.wish(lease)
                if stopping and wish.request is Request.RUN:
                    self._pool.put_back(lease.offer_request(Request.PAUSE, "the service is stopping"))
                elif not lease.closing:
                    self._pool.put_back(lease.offer_request(wish.request, wish.reason))

    def reallocate(self, sweeps: Sequence[ActiveSweep]) -> list[Lease]:
        """Move towards the allocator's answer as far as the free slots allow. Returns the new leases.

        Slots that others have yet to leave are part of the answer, so each release calls for this again.
        """
        now = time.monotonic()
        demands = [_demand(sweep, now) for sweep in sweeps]
        demands = self._turns.advance(now - self._allocated_at, self._pool.capacity, demands, self._wanting)
        plan = allocate(self._pool.nodes, demands)
        self._allocated_at, self._wanting = now, plan.wanting
        by_id = {sweep.id: sweep for sweep in sweeps}
        changes = [
            (by_id[change.sweep], by_id[change.sweep].leases[int(change.trial)], change)
            for change in plan.changes
        ]
        growths = [(sweep, lease, c) for sweep, lease, c in changes if len(c.nodes) > len(lease.latest.seats)]
        for _, lease, change in changes:
            if len(change.nodes) < len(lease.latest.seats):
                self._shrink(lease, change)
        # If room is slow to come, the sweep that has least gets what there is.
        starts = sorted(plan.starts, key=lambda s: len(by_id[s.sweep].leases) / by_id[s.sweep].spec.priority)
        admitted = [new for start in starts if (new := self._admit(by_id[start.sweep], start))]
        for sweep, lease, change in growths:
            self._grow(sweep, lease, change)
        return admitted

    def reason_for_waiting(self, sweep: ActiveSweep) -> str | None:
        if sweep.leases or not (sweep.runnable or sweep.to_create):
            return None
        if mistake := sweep.spec.workers.shortage(list(self._pool.nodes.values())):
            return f"it cannot run until the cluster grows: {mistake.message}"
        return "it waits for other sweeps to free slots"

    def _shrink(self, lease: Lease, change: Change) -> None:
        if change.nodes:
            self._pool.put_back(lease.offer_seats(lease.latest.seats[: len(change.nodes)], change.reason))
        else:
            lease.preempted = change.reason
            self._pool.put_back(lease.offer_request(Request.PAUSE, change.reason))

    def _grow(self, sweep: ActiveSweep, lease: Lease, change: Change) -> None:
        seats = lease.latest.seats
        # A seat that an unaccepted offer would drop is still the trial's, and is kept before any other.
        if lease.terms.seats[: len(seats)] == seats:
            seats = lease.terms.seats[: len(change.nodes)]
        missing, each = change.nodes[len(seats) :], sweep.spec.workers.each
        if self._pool.has_room(missing, each):
            self._pool.put_back(
                lease.offer_seats(seats + self._pool.take(missing, sweep.kind), change.reason)
            )

    def _admit(self, sweep: ActiveSweep, start: Start) -> Lease | None:
        each, most = sweep.spec.workers.each, sweep.spec.max_concurrent
        is_leaving = start.trial and any(lease.trial_id == start.trial for lease in sweep.leases.values())
        if is_leaving or (most and len(sweep.leases) >= most) or not self._pool.has_room(start.nodes, each):
            return None
        terms = Terms(self._pool.take(start.nodes, sweep.kind), start.reason)
        lease = Lease(next(self._lease_numbers), sweep.id, start.trial, terms)
        sweep.leases[lease.number] = lease
        sweep.admissions.append(Admission(lease.number, lease.trial_id))
        if sweep.state is not State.RUNNING:
            sweep.revision = None
        return lease


def _demand(sweep: ActiveSweep, now: float) -> Demand:
    spec = sweep.spec
    return Demand(
        sweep.id,
        sweep.name,
        spec.workers.each,
        spec.workers.min,
        spec.workers.max,
        running=list(_running(sweep, now)),
        waiting=[Waiting(trial_id, sweep.wishes[trial_id].pinned) for trial_id in sweep.runnable],
        new=sweep.to_create,
        concurrency=spec.max_concurrent,
        weight=spec.priority,
        favours_best=spec.time_budget is not None,
        typical=sweep.speeds.typical(now),
    )


def _running(sweep: ActiveSweep, now: float) -> Iterator[Running]:
    for lease in sweep.leases.values():
        if lease.leaving:
            continue
        nodes, trial_id, pace = (
            tuple(seat.node for seat in lease.latest.seats),
            lease.trial_id or "",
            lease.pace,
        )
        yield Running(
            str(lease.number),
            nodes,
            movable=lease.resizable,
            pinned=sweep.wish(lease).pinned,
            curve=sweep.speeds.curve(trial_id, now),
            timed=sweep.speeds.has_timed(trial_id, size_on(nodes)),
            steps_left=pace.steps_left,
            score=pace.score,
            set_up_seconds=pace.set_up_seconds,
            stall_seconds=pace.stall_seconds,
            unchanged_seconds=now - pace.resized_at,
        )
