"""Places the granted workers on nodes, and keeps each trial on one node where possible."""

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby

from tuner.allocation.claims import Claims
from tuner.allocation.model import Demand, Nodes, Running, Waiting, size_on
from tuner.allocation.sizing import helps, repays_a_restart
from tuner.resources import Resources


class Placement:
    """The nodes of every running and starting trial.

    A trial may get fewer workers than it was granted, because free slots may be fragmented across nodes.
    """

    def __init__(self, nodes: Mapping[str, Resources], sweeps: Sequence[Claims]) -> None:
        self.nodes: dict[str, Nodes] = {}  # the nodes of each running trial's workers, by trial id
        self.starts: list[tuple[Demand, Waiting | None, Nodes]] = []
        self.evicted: set[str] = set()
        self.relocating: set[str] = set()
        self._sweeps = sweeps
        self._cpus = {name: node.cpus for name, node in nodes.items()}
        self._gpus = {name: node.gpus for name, node in nodes.items()}
        for claims in sweeps:
            for trial in claims.sweep.running:
                self.nodes[trial.id] = trial.nodes[: claims.sizes.get(trial.id, 0)]
                self._reserve(claims.sweep.each, self.nodes[trial.id])
        starts = [(claims.sweep, *start) for claims in sweeps for start in claims.starts]
        starts.sort(key=lambda start: _worker_size(start[0].each), reverse=True)
        for per_worker, same_size in groupby(starts, key=lambda start: start[0].each):
            self._start(per_worker, list(same_size))
        growing = [(c, t) for c in sweeps for t in c.sweep.running if t.id not in self.evicted]
        grown = [self._grow(claims, trial, claims.sizes.get(trial.id, 0)) for claims, trial in growing]
        if not all(grown):
            for claims, trial in growing:
                self._grow_into_free_slots(claims, trial)
            for claims, trial in growing:
                if not self._grow(claims, trial, claims.sizes.get(trial.id, 0)):
                    self._relocate(claims, trial)

    def _start(self, per_worker: Resources, starts: list[tuple[Demand, Waiting | None, int]]) -> None:
        # Use the emptiest node first, which leaves the trial the most room to grow on that node.
        emptiest = [(-room, node) for node in self._cpus if (room := self._room(node, per_worker))]
        heapq.heapify(emptiest)
        room_left = -sum(room for room, _ in emptiest)
        for sweep, waiting, workers in starts:
            if room_left < workers:
                if nodes := self._make_room(per_worker, workers):
                    self.starts.append((sweep, waiting, nodes))
                return
            nodes = ()
            while len(nodes) < workers:
                room, node = heapq.heappop(emptiest)
                taken = min(-room, workers - len(nodes))
                nodes += (node,) * taken
                if room + taken:
                    heapq.heappush(emptiest, (room + taken, node))
            room_left -= workers
            self._reserve(per_worker, nodes)
            self.starts.append((sweep, waiting, nodes))

    def _make_room(self, per_worker: Resources, workers: int) -> Nodes:
        """Evict smaller workers to make room for a new trial, and return the trial's nodes.

        If evicting is not enough, return () and block new workers from the nodes most likely to become free.
        """
        smaller = [
            (claims.sweep, trial)
            for claims in self._sweeps
            if _worker_size(claims.sweep.each) < _worker_size(per_worker)
            for trial in claims.sweep.running
        ]

        def rooms(without: list[tuple[Demand, Running]]) -> Counter[str]:
            free = {node: Resources(self._cpus[node], self._gpus[node]) for node in self._cpus}
            for sweep, trial in without:
                for node in self.nodes[trial.id]:
                    free[node] += sweep.each
            by_emptiness = sorted(free, key=lambda node: -self._cpus[node])
            return Counter({node: free[node].room_for(per_worker) for node in by_emptiness})

        movable = [(sweep, trial) for sweep, trial in smaller if trial.movable and not trial.pinned]
        nodes = tuple(rooms(movable).elements())[:workers]
        if len(nodes) < workers:
            for node in set(tuple(rooms(smaller).elements())[:workers]):
                self._cpus[node] = 0
            return ()
        self._reserve(per_worker, nodes)
        for sweep, trial in reversed(movable):
            held = self.nodes[trial.id]
            overfull = (i for i, node in enumerate(held) if min(self._cpus[node], self._gpus[node]) < 0)
            if (first := next(overfull, None)) is not None:
                self.nodes[trial.id] = held[:first] if first >= sweep.min_workers else ()
                self._reserve(sweep.each * -1, held[len(self.nodes[trial.id]) :])
                self.evicted.add(trial.id)
        return nodes

    def _grow(self, claims: Claims, trial: Running, workers: int) -> bool:
        before, per_worker = self.nodes[trial.id], claims.sweep.each
        if workers <= len(before):
            return True
        nodes = before
        while len(nodes) < workers and (node := self._next_node(trial, nodes, per_worker)):
            nodes += (node,)
            self._reserve(per_worker, (node,))
        size = size_on(nodes)
        differs_from_plan = trial.curve and not trial.pinned and size != claims.sizing.size(trial, workers)
        if differs_from_plan and trial.curve and not helps(trial, trial.curve, size_on(before), size):
            self._reserve(per_worker * -1, nodes[len(before) :])
            return False
        self.nodes[trial.id] = nodes
        return len(nodes) == workers

    def _grow_into_free_slots(self, claims: Claims, trial: Running) -> None:
        while trial.movable and not trial.pinned and self.nodes[trial.id]:
            workers = claims.sizing.next_useful_size(trial, len(self.nodes[trial.id]))
            if workers is None or not self._grow(claims, trial, workers):
                return

    def _relocate(self, claims: Claims, trial: Running) -> None:
        """Pause a trial that cannot grow on its node, so that it restarts on a node that has room."""
        workers, per_worker = claims.sizes.get(trial.id, 0), claims.sweep.each
        is_stuck = self.nodes[trial.id] == trial.nodes and len(trial.nodes) < workers
        if is_stuck and not trial.pinned and repays_a_restart(trial, workers):
            node = max(self._cpus, key=lambda node: self._room(node, per_worker))
            if node not in trial.nodes and self._room(node, per_worker) >= workers:
                self._reserve(per_worker, (node,) * workers)
                # Free the old slots now, so that another trial on that node can grow without moving.
                self._reserve(per_worker * -1, trial.nodes)
                self.nodes[trial.id] = ()
                self.relocating.add(trial.id)

    def _next_node(self, trial: Running, nodes: Nodes, per_worker: Resources) -> str | None:
        # An existing worker can be kept, but cannot be moved to another node.
        if len(nodes) < len(trial.nodes):
            return trial.nodes[len(nodes)] if self._room(trial.nodes[len(nodes)], per_worker) else None
        for node in nodes:
            if self._room(node, per_worker):
                return node
        open_nodes = (node for node, cpus in self._cpus.items() if cpus and self._room(node, per_worker))
        return max(open_nodes, key=self._cpus.__getitem__, default=None)

    def _room(self, node: str, per_worker: Resources) -> int:
        room = self._cpus[node] // per_worker.cpus
        return min(room, self._gpus[node] // per_worker.gpus) if per_worker.gpus else room

    def _reserve(self, per_worker: Resources, nodes: Nodes) -> None:
        for node in nodes:
            self._cpus[node] -= per_worker.cpus
            self._gpus[node] -= per_worker.gpus


def _worker_size(per_worker: Resources) -> tuple[int, int]:
    return per_worker.gpus, per_worker.cpus
