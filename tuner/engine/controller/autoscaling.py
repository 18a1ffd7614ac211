"""Follows a cluster's nodes as they come and go, and asks an external one for the workers that it lacks."""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping

import ray
from ray._private.state import available_resources_per_node  # a developer API, with no public name

from tuner.engine.controller.sweep_state import SweepState
from tuner.engine.workers.node import Hardware, WorkerKind
from tuner.engine.workers.pool import Pool
from tuner.resources import Resources

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_POLLS_REMEMBERED = 3  # Ray's figures lag behind the workers that we start and end
_MAX_REQUESTED = 256  # workers of one kind at a time. More are asked for as those arrive
_MODEL_PREFIX = "accelerator_type:"


async def follow(pool: Pool, sweeps: Iterable[SweepState], idle_seconds: float) -> None:
    """`sweeps` is a live view. `request_resources` is not used: it is one total, shared by all programs."""
    recent: deque[dict[str, Resources]] = deque(maxlen=_POLLS_REMEMBERED)
    while True:
        usable, hardware = await asyncio.to_thread(_poll, pool.held)
        recent.append(usable)
        seen = {name: [poll[name] for poll in recent if name in poll] for name in recent[-1]}
        nodes = {n: Resources(max(r.cpus for r in seen[n]), max(r.gpus for r in seen[n])) for n in seen}
        if nodes.keys() != pool.nodes.keys():
            log.info("The cluster's nodes have changed", extra={"slots": [n.cpus for n in nodes.values()]})
        pool.set_nodes(nodes, hardware)
        pool.remove_idle(idle_seconds)
        pool.request(lacking(sweeps))
        await asyncio.sleep(_POLL_SECONDS)


async def find_nodes(pool: Pool) -> None:
    pool.set_nodes(*await asyncio.to_thread(_poll, {}))


async def follow_job(pool: Pool, when_lost: Callable[[str], None]) -> None:
    """The nodes of a SLURM job run no other program's actors. `when_lost` is given a node's host name."""
    lost: set[str] = set()
    while True:
        nodes = await asyncio.to_thread(ray.nodes)
        hardware = {each["NodeID"]: hardware_of(each["Resources"]) for each in nodes if each["Alive"]}
        pool.set_nodes({name: each.total for name, each in hardware.items()}, hardware)
        for node in (each for each in nodes if not each["Alive"] and each["NodeID"] not in lost):
            lost.add(node["NodeID"])
            when_lost(node["NodeManagerHostname"])
        await asyncio.sleep(_POLL_SECONDS)


def lacking(sweeps: Iterable[SweepState]) -> dict[WorkerKind, int]:
    """The further workers that would let every trial run, at its pinned or least size."""
    counts: Counter[WorkerKind] = Counter()
    for sweep in sweeps:
        pins = [sweep.intent(lease).pinned for lease in sweep.leases.values()]
        # A new node is of no use to a trial that is suspended in place.
        pins += [sweep.intents[each].pinned for each in sweep.runnable if each not in sweep.suspended]
        pins += [None] * min(sweep.to_create, _MAX_REQUESTED)
        wanted = sum(pinned or sweep.spec.workers.min for pinned in pins[: sweep.spec.max_concurrent])
        counts[sweep.kind] += wanted - sum(len(lease.reservations) for lease in sweep.leases.values())
    return {kind: min(count, _MAX_REQUESTED) for kind, count in counts.items() if count > 0}


def hardware_of(resources: Mapping[str, float]) -> Hardware:
    """Read a node's resources, as Ray lists them."""
    models = sorted(name.removeprefix(_MODEL_PREFIX) for name in resources if name.startswith(_MODEL_PREFIX))
    return Hardware(Resources(int(resources.get("CPU", 0)), int(resources.get("GPU", 0))), "+".join(models))


def _poll(ours: Mapping[str, Resources]) -> tuple[dict[str, Resources], dict[str, Hardware]]:
    """Each node's slots and GPUs less what other programs hold, and its hardware."""
    available, usable, hardware = available_resources_per_node(), {}, {}
    for node in ray.nodes():
        if node["Alive"] and node["Resources"].get("CPU", 0) >= 1:
            name = node["NodeID"]
            hardware[name] = hardware_of(node["Resources"])
            total, free, held = hardware[name].total, available.get(name, {}), ours.get(name, Resources(0))
            usable[name] = Resources(
                int(min(total.cpus, free.get("CPU", 0) + held.cpus)),
                int(min(total.gpus, free.get("GPU", 0) + held.gpus)),
            )
    return usable, hardware
