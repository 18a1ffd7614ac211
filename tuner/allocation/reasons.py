"""Adds to each of the allocator's decisions a reason that a person can read."""

from collections.abc import Sequence

from tuner.allocation.model import (
    Allocation,
    Change,
    Demand,
    Nodes,
    Places,
    Running,
    Start,
    Waiting,
    devices_of,
    nodes_of,
    size_on,
)
from tuner.allocation.placement import Placement
from tuner.allocation.sizing import GAIN_TO_KEEP

_ORDINALS = {2: "second", 3: "third", 4: "fourth"}


def explained(sweeps: Sequence[Demand], placement: Placement, wanting: frozenset[str]) -> Allocation:
    changed = [
        (sweep, trial, nodes_of(places))
        for sweep in sweeps
        for trial in sweep.running
        if len(places := placement.places[trial.id]) != len(trial.nodes)
    ]
    context = _Context(changed, placement)
    starts = [context.start(*start) for start in placement.starts]
    changes = [
        Change(
            sweep.id,
            trial.id,
            nodes,
            context.change(sweep, trial, nodes),
            devices_of(placement.places[trial.id]),
        )
        for sweep, trial, nodes in changed
    ]
    return Allocation(changes, starts, wanting)


class _Context:
    """Which sweeps and trials gain workers in this allocation, and which lose some."""

    def __init__(self, changed: list[tuple[Demand, Running, Nodes]], placement: Placement) -> None:
        grown = [(sweep, trial) for sweep, trial, nodes in changed if len(nodes) > len(trial.nodes)]
        self._evicted = placement.evicted
        self._relocating = placement.relocating
        self._starting = {sweep.id: sweep for sweep, _, _ in placement.starts}
        self._gaining = self._starting | {sweep.id: sweep for sweep, _ in grown}
        self._yielding = {sweep.id for sweep, trial, nodes in changed if len(nodes) < len(trial.nodes)}
        self._for_a_pin = any(trial.pinned for _, trial in grown) or any(
            waiting and waiting.pinned for _, waiting, _ in placement.starts
        )

    def start(self, sweep: Demand, waiting: Waiting | None, places: Places) -> Start:
        nodes = nodes_of(places)
        why = "its sweep is due a larger share" if self._yielding - {sweep.id} else "slots were free"
        if waiting and waiting.pinned:
            why = _pin(waiting.pinned, nodes)
        elif len(nodes) > sweep.min_workers:
            why += f", and {len(nodes)} workers use them best"
        return Start(sweep.id, waiting.id if waiting else None, nodes, why, devices_of(places))

    def change(self, sweep: Demand, trial: Running, nodes: Nodes) -> str:
        if trial.pinned:
            return _pin(trial.pinned, nodes)
        if len(nodes) > len(trial.nodes):
            return _growth(sweep, trial, nodes)
        if trial.id in self._evicted:
            return "a trial with larger workers needs the room on its node"
        if trial.id in self._relocating:
            return "it moves to a node that has room for more workers"
        if nodes and (why := _why_fewer_are_better(sweep, trial, nodes)):
            return why
        if self._for_a_pin:
            return "a pinned trial needs the slots"
        if nodes and sweep.id in self._starting:
            return "a waiting trial needs the slots"
        if other := next((other for other in self._gaining.values() if other.id != sweep.id), None):
            return f"the sweep {other.name!r} is due a larger share"
        if sweep.id not in self._gaining:
            return "its sweep holds more than its share"
        which = "with a better score" if sweep.favours_best else "further from its end"
        return f"a trial {which} needs the slots"


def _pin(pinned: int, nodes: Nodes) -> str:
    return f"pinned to {pinned} on request{'' if len(nodes) == pinned else ', and waiting for more slots'}"


def _growth(sweep: Demand, trial: Running, nodes: Nodes) -> str:
    why = "no better trial can use the slots" if sweep.favours_best else "slots were spare"
    why = "it is the best at its rung" if trial.leads else why
    if trial.curve is None or (size := size_on(nodes)) not in trial.curve.overheads:
        return f"{why}, and {len(nodes)} workers are worth a try"
    speed_up = trial.curve.seconds(trial.size) / trial.curve.seconds(size)
    return f"{why}, and steps should be {speed_up:.1f}x as fast"


def _why_fewer_are_better(sweep: Demand, trial: Running, nodes: Nodes) -> str | None:
    if trial.curve is None:
        return f"to learn its speed on {sweep.min_workers}, for comparison" if trial.timed else None
    slower = trial.curve.seconds(trial.size) / trial.curve.seconds(size_on(nodes)) - 1
    if slower < -GAIN_TO_KEEP:
        return None
    extra = len(trial.nodes) - len(nodes)
    ordinal = _ORDINALS.get(len(trial.nodes), "last")
    who = f"the {ordinal} worker" if extra == 1 else f"the last {extra} workers"
    where = " across nodes" if trial.size.spread else ""
    return f"{who} made steps {f'{slower:.0%} slower' if slower >= 0.01 else 'no faster'}{where}"
