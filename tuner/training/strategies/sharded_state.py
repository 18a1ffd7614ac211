"""State that is partitioned among the workers, and is redistributed when the trial is resized."""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tuner.training.distributed.process_group import ProcessGroup

Parts = dict[Any, Any]


def partition(groups: Sequence[Sequence[int]], workers: int) -> list[int]:
    """Return the owner rank of each tensor, given the tensor sizes in each parameter group.

    Within a group, tensors are assigned largest first, each to the rank with the least load so far.
    """
    loads = [(0, rank) for rank in range(workers)]
    owners: list[int] = []
    for sizes in groups:
        chosen = {}
        for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
            load, chosen[index] = loads[0]
            heapq.heapreplace(loads, (load + sizes[index], chosen[index]))
        owners += [chosen[index] for index in range(len(sizes))]
    return owners


class ShardedState:
    """Base class for state that is split into parts, each of which is held by one worker.

    The keys of the parts do not depend on the number of workers, so the parts can be redistributed among any
    number of workers. This base class has no parts.
    """

    def local_parts(self) -> Parts:
        """Return the parts that this worker holds."""
        return {}

    def set_local_parts(self, parts: Parts) -> None:
        """Replace all of this worker's parts with `parts`."""

    def owners(self, workers: int) -> dict[Any, int]:
        """Return the owner rank of each part's key, for this number of workers."""
        return {}

    def part_for_leader(self, part: Any) -> Any:
        """Return the form in which a follower sends a part when the leader is to hold them all."""
        return part

    def reshard(self, group: ProcessGroup, workers: int) -> None:
        """Send each part to its owner among the first `workers` ranks. All ranks must call this."""
        self.set_local_parts(self._send_to_owners(group, workers))

    @contextmanager
    def gathered(self, group: ProcessGroup) -> Iterator[None]:
        """Give the leader all parts for the duration of the block. Followers keep their own parts."""
        local, all_parts = self.local_parts(), self._send_to_owners(group, 1)
        if group.rank == 0:
            self.set_local_parts(all_parts)
        yield
        self.set_local_parts(local)

    @contextmanager
    def without_local_parts(self) -> Iterator[None]:
        """Remove this worker's parts for the duration of the block."""
        local = self.local_parts()
        self.set_local_parts({})
        yield
        self.set_local_parts(local)

    def _send_to_owners(self, group: ProcessGroup, workers: int) -> Parts:
        outgoing: list[Parts] = [{} for _ in range(group.size)]
        owners = self.owners(workers)
        for key, part in self.local_parts().items():
            outgoing[owners[key]][key] = self.part_for_leader(part) if group.rank >= workers == 1 else part
        incoming = group.all_to_all(f"moving the state of {type(self).__name__}", outgoing, copy=True)
        return {key: part for parts in incoming for key, part in parts.items()}
