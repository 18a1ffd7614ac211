"""State that no one worker holds whole, and how it follows a change of size."""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tuner.training.distributed.process_group import ProcessGroup

Parts = dict[Any, Any]


def partition(groups: Sequence[Sequence[int]], workers: int) -> list[int]:
    """The owner of each tensor, given their sizes: within a group, the largest to the least loaded."""
    loads = [(0, rank) for rank in range(workers)]
    owners: list[int] = []
    for sizes in groups:
        chosen = {}
        for place in sorted(range(len(sizes)), key=lambda place: -sizes[place]):
            load, chosen[place] = loads[0]
            heapq.heapreplace(loads, (load + sizes[place], chosen[place]))
        owners += [chosen[place] for place in range(len(sizes))]
    return owners


class Spread:
    """A part's key never names a worker, so any number of them can take the parts up. This one has none."""

    def parts(self) -> Parts:
        """Those that this worker holds."""
        return {}

    def hold(self, parts: Parts) -> None:
        """These, and no others."""

    def owners(self, workers: int) -> dict[Any, int]:
        """The rank that each part belongs with."""
        return {}

    def move(self, group: ProcessGroup, workers: int) -> None:
        """Hand each part to its owner among the first `workers` ranks."""
        self.hold(self._exchanged(group, workers))

    @contextmanager
    def gathered(self, group: ProcessGroup) -> Iterator[None]:
        """For a moment the leader holds all parts. The others keep theirs."""
        own, whole = self.parts(), self._exchanged(group, 1)
        if group.rank == 0:
            self.hold(whole)
        yield
        self.hold(own)

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        own = self.parts()
        self.hold({})
        yield
        self.hold(own)

    def _exchanged(self, group: ProcessGroup, workers: int) -> Parts:
        outgoing: list[Parts] = [{} for _ in range(group.size)]
        owners = self.owners(workers)
        for key, part in self.parts().items():
            outgoing[owners[key]][key] = part
        incoming = group.all_to_all(f"moving the state of {type(self).__name__}", outgoing, copy=True)
        return {key: part for parts in incoming for key, part in parts.items()}
