"""Places the granted workers on nodes and GPUs, and keeps each trial on one node where possible."""

import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from tuner.allocation import eviction
from tuner.allocation.claims import Claims
from tuner.allocation.model import Demand, Place, Places, Running, Waiting, nodes_of, size_on
from tuner.allocation.room import Room
from tuner.allocation.sizing import helps, is_past_cooldown, repays_a_restart
from tuner.resources import Gpus, Resources


class _Granted(NamedTuple):
    """A trial that is to start."""

    sweep: Demand
    waiting: Waiting | None
    workers: int

    @property
    def gpu_model(self) -> str | None:
        return self.waiting.gpu_model if self.waiting else None

    @property
    def node(self) -> str | None:
        return self.waiting.node if self.waiting else None


class Placement:
    """The places of every running and starting trial.

    A trial may get fewer workers than it was granted, because free slots may be fragmented across nodes. All
    the GPUs of one trial are of one model.
    """

    def __init__(
        self, nodes: Mapping[str, Resources], sweeps: Sequence[Claims], gpu_models: Mapping[str, str]
    ) -> None:
        self.places: dict[str, Places] = {}  # of each running trial's workers, by trial id
        self.starts: list[tuple[Demand, Waiting | None, Places]] = []
        self.unplaced: set[str] = set()  # the GPU sweeps with a start that was granted, and has no room
        self.busy: set[tuple[str, str]] = set()  # a sweep, and a node or a model on which it can get no room
        self.evicted: set[str] = set()
        self.relocating: set[str] = set()
        self._nodes, self._sweeps = nodes, sweeps
        self._models = {name: gpu_models.get(name, "") for name in nodes}
        self._rooms = {name: Room.of(node) for name, node in nodes.items()}
        for claims in sweeps:
            for trial in claims.sweep.running:
                self.places[trial.id] = trial.places[: claims.sizes.get(trial.id, 0)]
                for node, device in self.places[trial.id]:
                    self._rooms[node].take(claims.sweep.each, device)
        starts = [_Granted(claims.sweep, *start) for claims in sweeps for start in claims.starts]
        starts.sort(key=lambda s: (_worker_size(s.sweep.each), s.node or "", s.gpu_model or ""), reverse=True)
        for needs, alike in groupby(starts, lambda start: (start.sweep.each, start.gpu_model, start.node)):
            self._start(*needs, list(alike))
        growing = [(c, t) for c in sweeps for t in c.sweep.running if t.id not in self.evicted]
        grown = [self._grow(claims, trial, claims.sizes.get(trial.id, 0)) for claims, trial in growing]
        if not all(grown):
            for claims, trial in growing:
                self._grow_into_free_slots(claims, trial)
            for claims, trial in growing:
                if not self._grow(claims, trial, claims.sizes.get(trial.id, 0)):
                    self._relocate(claims, trial)

    def _start(
        self, per_worker: Resources, model: str | None, home: str | None, starts: list[_Granted]
    ) -> None:
        """`home` is the node on which these trials are suspended. They may grow beyond it later."""
        allowed = [[*self._nodes.keys() & {home}]] if home else self._node_groups(per_worker, model)
        groups = [_Group(nodes, self._rooms, per_worker) for nodes in allowed]
        largest = max(
            (sum(self._nodes[node].room_for(per_worker) for node in group.nodes) for group in groups),
            default=0,
        )
        for index, (sweep, waiting, granted) in enumerate(starts):
            workers = max(sweep.min_workers, min(granted, largest)) if per_worker.gpus else granted
            workers = max(1, min(granted, groups[0].room)) if home else workers
            if roomy := [group for group in groups if group.room >= workers]:
                nodes = max(roomy, key=lambda group: group.most_on_one_node).take(workers)
                self.starts.append((sweep, waiting, tuple(self._reserve(per_worker, n) for n in nodes)))
                continue
            if places := self._make_room(per_worker, workers, [group.nodes for group in groups]):
                self.starts.append((sweep, waiting, places))
            elif places is None and (needed := home or model) is not None:
                self.busy.add((sweep.id, needed))
            if per_worker.gpus:
                self.unplaced |= {each.sweep.id for each in starts[index + bool(places) :]}
            return

    def _make_room(self, per_worker: Resources, workers: int, groups: list[list[str]]) -> Places | None:
        """Evict smaller workers to make room for a new trial, and return the trial's places.

        If evicting is not enough, return () and keep new workers from the room that will be free soonest.
        Return None if it is not smaller workers that are in the way.
        """
        smaller = [
            (claims.sweep, trial)
            for claims in self._sweeps
            if _worker_size(claims.sweep.each) < _worker_size(per_worker)
            for trial in claims.sweep.running
        ]

        def find(without: list[tuple[Demand, Running]]) -> Places:
            leaving = [(sweep.each, place) for sweep, trial in without for place in self.places[trial.id]]
            return eviction.find_room(self._rooms, groups, leaving, per_worker, workers)

        movable = [(sweep, trial) for sweep, trial in smaller if trial.pausable and not trial.pinned]
        if per_worker.gpus:  # fractions of several sizes could otherwise evict each other in a quick cycle
            movable = [(sweep, trial) for sweep, trial in movable if is_past_cooldown(trial)]
        if not (places := find(movable)):
            staying = [(sweep.each, place) for sweep, trial in smaller for place in self.places[trial.id]]
            eviction.block(self._rooms, later := find(smaller), per_worker, staying)
            return () if later else None
        held = [(sweep.each, place) for sweep, trial in movable for place in self.places[trial.id]]
        cleared = eviction.take(self._rooms, places, per_worker, held)
        # Clearing a shared GPU also frees CPUs, so that comes first.
        self._evict(movable, lambda _, place: place in cleared)
        self._evict(movable, lambda each, at: eviction.is_overfull(self._rooms[at.node], each, at.device))
        return places

    def _evict(
        self, trials: list[tuple[Demand, Running]], must_go: Callable[[Resources, Place], bool]
    ) -> None:
        for sweep, trial in reversed(trials):
            held = self.places[trial.id]
            if (first := next((i for i, at in enumerate(held) if must_go(sweep.each, at)), None)) is not None:
                self.places[trial.id] = held[:first] if trial.resizable and first >= sweep.min_workers else ()
                self._release(sweep.each, held[len(self.places[trial.id]) :])
                self.evicted.add(trial.id)

    def _grow(self, claims: Claims, trial: Running, workers: int) -> bool:
        before, per_worker = self.places[trial.id], claims.sweep.each
        if workers <= len(before):
            return True
        places = before
        while len(places) < workers and (place := self._next_place(trial, places, per_worker)):
            places += (place,)
            self._rooms[place.node].take(per_worker, place.device)
        size = size_on(nodes_of(places))
        differs_from_plan = trial.curve and not trial.pinned and size != claims.sizing.size(trial, workers)
        if (
            differs_from_plan
            and len(before) >= claims.sweep.min_workers
            and trial.curve
            and not helps(trial, trial.curve, size_on(nodes_of(before)), size)
        ):
            self._release(per_worker, places[len(before) :])
            return False
        self.places[trial.id] = places
        return len(places) == workers

    def _grow_into_free_slots(self, claims: Claims, trial: Running) -> None:
        while trial.resizable and not trial.pinned and self.places[trial.id]:
            workers = claims.sizing.next_useful_size(trial, len(self.places[trial.id]))
            if workers is None or not self._grow(claims, trial, workers):
                return

    def _relocate(self, claims: Claims, trial: Running) -> None:
        """Pause a trial that cannot grow on its node, so that it restarts on a node that has room."""
        workers, per_worker = claims.sizes.get(trial.id, 0), claims.sweep.each
        is_stuck = self.places[trial.id] == trial.places and len(trial.nodes) < workers
        if is_stuck and trial.restartable and not trial.pinned and repays_a_restart(trial, workers):
            node = max(self._nodes_for(trial, per_worker), key=lambda n: self._rooms[n].count(per_worker))
            if node not in trial.nodes and self._rooms[node].count(per_worker) >= workers:
                for _ in range(workers):
                    self._reserve(per_worker, node)
                # Free the old slots now, so that another trial on that node can grow without moving.
                self._release(per_worker, trial.places)
                self.places[trial.id] = ()
                self.relocating.add(trial.id)

    def _next_place(self, trial: Running, places: Places, per_worker: Resources) -> Place | None:
        # An existing worker can be kept, but cannot be moved to another node or GPU.
        if len(places) < len(trial.nodes):
            kept = trial.places[len(places)]
            return kept if self._rooms[kept.node].fits(per_worker, kept.device) else None
        node = next((node for node, _ in places if self._rooms[node].count(per_worker)), None)
        if node is None:
            nodes = self._nodes_for(trial, per_worker)
            open_nodes = (n for n in nodes if (room := self._rooms[n]).cpus and room.count(per_worker))
            node = max(open_nodes, key=lambda node: self._rooms[node].cpus, default=None)
        return None if node is None else Place(node, self._rooms[node].best_device(per_worker))

    def _nodes_for(self, trial: Running, per_worker: Resources) -> Iterable[str]:
        if not per_worker.gpus:
            return self._nodes
        return self._node_groups(per_worker, self._models[trial.nodes[0]])[0]

    def _node_groups(self, per_worker: Resources, model: str | None) -> list[list[str]]:
        """The sets of nodes that one trial may span."""
        if not per_worker.gpus:
            return [list(self._nodes)]
        models = dict.fromkeys(self._models.values()) if model is None else [model]
        return [[node for node in self._nodes if self._models[node] == each] for each in models]

    def _reserve(self, per_worker: Resources, node: str) -> Place:
        room = self._rooms[node]
        room.take(per_worker, device := room.best_device(per_worker))
        return Place(node, device)

    def _release(self, per_worker: Resources, places: Places) -> None:
        for node, device in places:
            self._rooms[node].give_back(per_worker, device)


class _Group:
    """Chooses nodes for new trials: the emptiest first, which leaves a trial the most room to grow there."""

    def __init__(self, nodes: list[str], rooms: Mapping[str, Room], per_worker: Resources) -> None:
        self.nodes = nodes
        self._emptiest = [(-room, node) for node in nodes if (room := rooms[node].count(per_worker))]
        heapq.heapify(self._emptiest)
        self.room = -sum(room for room, _ in self._emptiest)

    @property
    def most_on_one_node(self) -> int:
        return -self._emptiest[0][0]

    def take(self, workers: int) -> list[str]:
        nodes: list[str] = []
        while len(nodes) < workers:
            room, node = heapq.heappop(self._emptiest)
            taken = min(-room, workers - len(nodes))
            nodes += [node] * taken
            if room + taken:
                heapq.heappush(self._emptiest, (room + taken, node))
        self.room -= workers
        return nodes


def _worker_size(per_worker: Resources) -> tuple[Gpus, int]:
    return per_worker.gpus, per_worker.cpus
