"""Follows a cluster that others run: its nodes as they come and go, and what it is asked to add."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterable, Mapping

import ray
from ray._private.state import available_resources_per_node  # a developer API, with no public name
from ray.autoscaler.sdk import request_resources

from tuner.engine.controller.sweep_state import ActiveSweep
from tuner.engine.workers.pool import Pool
from tuner.resources import Resources

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_POLLS_REMEMBERED = 3  # Ray's figures lag behind the workers that we start and end
_MOST_BUNDLES = 2000


async def follow(pool: Pool, sweeps: Callable[[], Iterable[ActiveSweep]], idle_seconds: float) -> None:
    recent: deque[dict[str, Resources]] = deque(maxlen=_POLLS_REMEMBERED)
    requested = None
    while True:
        recent.append(await asyncio.to_thread(_usable, pool.held))
        nodes = {
            name: Resources(
                *(max(getattr(poll.get(name), kind, 0) for poll in recent) for kind in ("cpus", "gpus"))
            )
            for name in recent[-1]
        }
        if nodes.keys() != pool.nodes.keys():
            log.info(
                "The cluster's nodes have changed", extra={"slots": [node.cpus for node in nodes.values()]}
            )
        pool.set_nodes(nodes)
        pool.give_back(idle_seconds)
        if (bundles := wanted(sweeps())) != requested:
            await asyncio.to_thread(request_resources, bundles=(requested := bundles))
        await asyncio.sleep(_POLL_SECONDS)


def withdraw() -> None:
    """Or the autoscaler would keep nodes for an engine that is gone."""
    request_resources(bundles=[])


def wanted(sweeps: Iterable[ActiveSweep]) -> list[dict[str, int]]:
    """For Ray's autoscaler: every trial that could run, at its pinned or least size. Never spare workers."""
    bundles: list[dict[str, int]] = []
    for sweep in sweeps:
        bounds = sweep.spec.workers
        pins = [sweep.wish(lease).pinned for lease in sweep.leases.values()]
        pins += [sweep.wishes[trial_id].pinned for trial_id in sweep.runnable]
        pins += [None] * min(sweep.to_create, _MOST_BUNDLES)
        workers = sum(pinned or bounds.min for pinned in pins[: sweep.spec.max_concurrent])
        bundles += [{"CPU": bounds.cpus} | ({"GPU": bounds.gpus} if bounds.gpus else {})] * workers
    return bundles[:_MOST_BUNDLES]


def _usable(ours: Mapping[str, Resources]) -> dict[str, Resources]:
    """Each node's slots and GPUs, less what other programs hold."""
    available, usable = available_resources_per_node(), {}
    for node in ray.nodes():
        if node["Alive"] and node["Resources"].get("CPU", 0) >= 1:
            name, total = node["NodeID"], node["Resources"]
            free, held = available.get(name, {}), ours.get(name, Resources(0))
            usable[name] = Resources(
                int(min(total["CPU"], free.get("CPU", 0) + held.cpus)),
                int(min(total.get("GPU", 0), free.get("GPU", 0) + held.gpus)),
            )
    return usable
