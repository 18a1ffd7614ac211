"""Puts the granted workers on nodes, each trial's on one where that is possible."""

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby

from tuner.allocation.claims import Claims
from tuner.allocation.model import Demand, Nodes, Running, Waiting, size_on
from tuner.allocation.sizing import helps, repays_a_restart
from tuner.resources import Resources


class Placement:
    """Slots in total may suffice where no node has room. Then a trial gets less than it was granted."""

    def __init__(self, nodes: Mapping[str, Resources], sweeps: Sequence[Claims]) -> None:
        self.nodes: dict[str, Nodes] = {}  # of each running trial
        self.starts: list[tuple[Demand, Waiting | None, Nodes]] = []
        self.moved_aside: set[str] = set()
        self.relocating: set[str] = set()
        self._sweeps = sweeps
        self._cpus = {name: node.cpus for name, node in nodes.items()}
        self._gpus = {name: node.gpus for name, node in nodes.items()}
        for claims in sweeps:
            for trial in claims.sweep.running:
                self.nodes[trial.id] = trial.nodes[: claims.sizes.get(trial.id, 0)]
                self._take(claims.sweep.each, self.nodes[trial.id])
        starts = [(claims.sweep, *start) for claims in sweeps for start in claims.starts]
        starts.sort(key=lambda start: _bulk(start[0].each), reverse=True)
        for each, alike in groupby(starts, key=lambda start: start[0].each):
            self._start(each, list(alike))
        growing = [(c, t) for c in sweeps for t in c.sweep.running if t.id not in self.moved_aside]
        grown = [self._grow(claims, trial, claims.sizes.get(trial.id, 0)) for claims, trial in growing]
        if not all(grown):
            for claims, trial in growing:
                self._use_leftovers(claims, trial)
            for claims, trial in growing:
                if not self._grow(claims, trial, claims.sizes.get(trial.id, 0)):
                    self._relocate(claims, trial)

    def _start(self, each: Resources, starts: list[tuple[Demand, Waiting | None, int]]) -> None:
        # The emptiest node first, which leaves a trial the most room to grow where it is.
        emptiest = [(-room, node) for node in self._cpus if (room := self._room(node, each))]
        heapq.heapify(emptiest)
        room_left = -sum(room for room, _ in emptiest)
        for sweep, waiting, workers in starts:
            if room_left < workers:
                if nodes := self._clear(each, workers):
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
            self._take(each, nodes)
            self.starts.append((sweep, waiting, nodes))

    def _clear(self, each: Resources, workers: int) -> Nodes:
        """Move smaller workers out of the way. Failing that, keep newcomers off the likeliest node."""
        smaller = [
            (claims.sweep, trial)
            for claims in self._sweeps
            if _bulk(claims.sweep.each) < _bulk(each)
            for trial in claims.sweep.running
        ]

        def rooms(without: list[tuple[Demand, Running]]) -> Counter[str]:
            free = {node: Resources(self._cpus[node], self._gpus[node]) for node in self._cpus}
            for sweep, trial in without:
                for node in self.nodes[trial.id]:
                    free[node] += sweep.each
            by_emptiness = sorted(free, key=lambda node: -self._cpus[node])
            return Counter({node: free[node].room_for(each) for node in by_emptiness})

        movable = [(sweep, trial) for sweep, trial in smaller if trial.movable and not trial.pinned]
        nodes = tuple(rooms(movable).elements())[:workers]
        if len(nodes) < workers:
            for node in set(tuple(rooms(smaller).elements())[:workers]):
                self._cpus[node] = 0
            return ()
        self._take(each, nodes)
        for sweep, trial in reversed(movable):
            held = self.nodes[trial.id]
            overfull = (i for i, node in enumerate(held) if min(self._cpus[node], self._gpus[node]) < 0)
            if (first := next(overfull, None)) is not None:
                self.nodes[trial.id] = held[:first] if first >= sweep.least else ()
                self._take(sweep.each * -1, held[len(self.nodes[trial.id]) :])
                self.moved_aside.add(trial.id)
        return nodes

    def _grow(self, claims: Claims, trial: Running, workers: int) -> bool:
        before, each = self.nodes[trial.id], claims.sweep.each
        if workers <= len(before):
            return True
        nodes = before
        while len(nodes) < workers and (node := self._next_node(trial, nodes, each)):
            nodes += (node,)
            self._take(each, (node,))
        size = size_on(nodes)
        unforeseen = trial.curve and not trial.pinned and size != claims.sizing.size(trial, workers)
        if unforeseen and trial.curve and not helps(trial, trial.curve, size_on(before), size):
            self._take(each * -1, nodes[len(before) :])
            return False
        self.nodes[trial.id] = nodes
        return len(nodes) == workers

    def _use_leftovers(self, claims: Claims, trial: Running) -> None:
        while trial.movable and not trial.pinned and self.nodes[trial.id]:
            workers = claims.sizing.step_up(trial, len(self.nodes[trial.id]))
            if workers is None or not self._grow(claims, trial, workers):
                return

    def _relocate(self, claims: Claims, trial: Running) -> None:
        """A trial that cannot grow where it is pauses, if another node has room. It starts again there."""
        workers, each = claims.sizes.get(trial.id, 0), claims.sweep.each
        is_stuck = self.nodes[trial.id] == trial.nodes and len(trial.nodes) < workers
        if is_stuck and not trial.pinned and repays_a_restart(trial, workers):
            node = max(self._cpus, key=lambda node: self._room(node, each))
            if node not in trial.nodes and self._room(node, each) >= workers:
                self._take(each, (node,) * workers)
                # The next trial on its old node may grow into the room, and need not move.
                self._take(each * -1, trial.nodes)
                self.nodes[trial.id] = ()
                self.relocating.add(trial.id)

    def _next_node(self, trial: Running, nodes: Nodes, each: Resources) -> str | None:
        if len(nodes) < len(trial.nodes):  # a worker that it has already, and no other in its place
            return trial.nodes[len(nodes)] if self._room(trial.nodes[len(nodes)], each) else None
        for node in nodes:
            if self._room(node, each):
                return node
        open_nodes = (node for node, cpus in self._cpus.items() if cpus and self._room(node, each))
        return max(open_nodes, key=self._cpus.__getitem__, default=None)

    def _room(self, node: str, each: Resources) -> int:
        room = self._cpus[node] // each.cpus
        return min(room, self._gpus[node] // each.gpus) if each.gpus else room

    def _take(self, each: Resources, nodes: Nodes) -> None:
        for node in nodes:
            self._cpus[node] -= each.cpus
            self._gpus[node] -= each.gpus


def _bulk(each: Resources) -> tuple[int, int]:
    return each.gpus, each.cpus
