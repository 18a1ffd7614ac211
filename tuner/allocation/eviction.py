"""Finds room for large workers where smaller ones are in the way."""

from collections import Counter
from collections.abc import Mapping, Sequence

from tuner.allocation.model import Place, Places
from tuner.allocation.room import Room
from tuner.resources import UNITS_PER_GPU, Resources

Rooms = Mapping[str, Room]
Workers = Sequence[tuple[Resources, Place]]


def find_room(rooms: Rooms, groups: list[list[str]], leaving: Workers, size: Resources, count: int) -> Places:
    """Return places in one group of nodes that would be free without the `leaving` workers, or else ()."""
    now = {node: room.copy() for node, room in rooms.items()}
    then = {node: room.copy() for node, room in rooms.items()}
    for each, (node, device) in leaving:
        then[node].give_back(each, device)
    for group in groups:
        by_emptiness = sorted(group, key=lambda node: -rooms[node].cpus)
        nodes = [node for node in by_emptiness for _ in range(then[node].count(size))][:count]
        if len(nodes) == count:
            return tuple(Place(node, _take_emptiest(now[node], then[node], size)) for node in nodes)
    return ()


def take(rooms: Rooms, places: Places, size: Resources, leaving: Workers) -> set[Place]:
    """Take these places, though they are not yet free. Returns the shared GPUs that must be cleared."""
    for node, device in places:
        rooms[node].take(size, device)
    leaving_units: Counter[Place] = Counter()
    for each, place in leaving:
        leaving_units[place] += each.gpu_units
    cleared = set()
    for node in {place.node for place in places}:
        shared = rooms[node].shared.items()
        clearable = sorted(
            (units, each) for each, units in shared if leaving_units[Place(node, each)] == units
        )
        cleared |= {Place(node, device) for _, device in clearable[: max(0, -rooms[node].unused_gpus)]}
    return cleared


def block(rooms: Rooms, places: Places, size: Resources, staying: Workers) -> None:
    """Keep other workers from these places, so that they become free as the `staying` workers end."""
    if not size.gpus:
        for node, _ in places:
            rooms[node].cpus = 0
        return
    # Only the GPUs and CPUs that are needed are blocked, so that the rest of the node stays in use.
    for node, device in take(rooms, places, size, staying):
        assert device is not None
        rooms[node].shared[device] += UNITS_PER_GPU


def is_overfull(room: Room, worker: Resources, device: int | None) -> bool:
    """Return whether the node has too little of something that this worker would free by leaving."""
    if room.cpus < 0:
        return True
    return room.shared[device] > UNITS_PER_GPU if device is not None else worker.gpus > 0 > room.unused_gpus


def _take_emptiest(now: Room, then: Room, size: Resources) -> int | None:
    """Choose the device that needs the fewest workers to leave, among those that have room once they have."""
    device = None
    if size.gpu_units:
        new = now.new_device()

        def excess(device: int) -> float:
            if device == new:
                return 0 if now.unused_gpus > 0 else UNITS_PER_GPU
            return max(0, now.shared[device] + size.gpu_units - UNITS_PER_GPU)

        device = min((each for each in [*sorted(now.shared), new] if then.fits(size, each)), key=excess)
    now.take(size, device)
    then.take(size, device)
    return device
