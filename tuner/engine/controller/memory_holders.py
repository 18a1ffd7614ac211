"""Describes the sweeps' trials and nodes to the memory account."""

import math
from collections.abc import Iterable, Iterator

from tuner.allocation.memory import Holder, Status
from tuner.engine.controller.lease import Lease
from tuner.engine.controller.sweep_state import SweepState
from tuner.engine.workers.pool import Pool, Reservation
from tuner.states import Request


def holders(sweeps: Iterable[SweepState], *, with_growth: bool = True) -> Iterator[Holder]:
    """Without `with_growth`, as if each trial that the allocator may resize had its least size."""
    for sweep in sweeps:
        runnable = set(sweep.runnable if sweep.suspended else ())
        for lease in sweep.all_leases:
            status, need = _status(sweep, lease, lease.trial_id in runnable), sweep.peaks.need(lease.trial_id)
            promise = _promise(sweep, lease) if status is Status.DORMANT else ()
            stays = with_growth or not lease.resizable or sweep.intent(lease).pinned
            for each in processes(lease)[: None if stays else sweep.spec.workers.min]:
                used = lease.memory.get(each.id, 0)
                yield Holder(lease.leader.id, each.node, used, need, each.id, status, promise)


def processes(lease: Lease) -> list[Reservation]:
    if lease.finished:
        return []
    return [lease.leader] if lease.is_suspended else list(lease.reservations.values())


def eligible_nodes(pool: Pool, sweep: SweepState, gpu_model: str | None = None) -> dict[str, int]:
    """The nodes on which the sweep's workers can run, with the count that each has slots for."""
    workers, memory, models = sweep.spec.workers, pool.memory, pool.gpu_models
    return {
        name: count
        for name, node in pool.nodes.items()
        if (count := node.room_for(workers.each))
        and gpu_model in (None, models[name])
        and (name not in memory or (workers.memory or 0) <= memory[name].total)
    }


def _status(sweep: SweepState, lease: Lease, is_runnable: bool) -> Status:
    if lease.ending:
        return Status.ENDING
    # One that cannot be suspended may wait in its slot for the result of a trial that needs its memory.
    is_held = lease.awaits_verdict or (lease.is_suspended and sweep.intent(lease).request is not Request.RUN)
    if is_held and not is_runnable:
        return Status.DORMANT
    return Status.PREEMPTED if lease.is_suspended else Status.RUNNING


def _promise(sweep: SweepState, lease: Lease) -> tuple[float, ...]:
    """The worst trial at the lowest rung is dropped first, and one that a user has paused last."""
    intent = sweep.intent(lease)
    score = -math.inf if lease.score is None else lease.score
    return intent.request is Request.PAUSE, intent.rung or 0, score, lease.seconds
