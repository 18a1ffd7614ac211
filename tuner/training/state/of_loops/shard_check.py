"""Finds state that ties a trial to one worker, because it depends on which shards a worker holds.

The leader looks at what one shard changes: in the first step, and now and then afterwards.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator

from torch import Tensor, nn

from tuner.training.state import objects
from tuner.training.state.buffers import memory_of
from tuner.training.state.object_graph import weights
from tuner.training.state.object_graph.changes import FOR_CHECKPOINTS, Baseline, Found
from tuner.training.state.object_graph.holders import Holder, Holders, Locals
from tuner.training.state.objects import is_a
from tuner.training.state.of_loops.loop_snapshots import LoopSnapshots
from tuner.training.state.source import user_code
from tuner.training.state.source.flow import Flow, Origin
from tuner.training.state.tracking import Tracked

_LARGEST_SHARE_OF_TIME = 0.002

_BY_ORIGIN = {
    Origin.EARLIER_SHARD: (
        "`{}` carries over from shard to shard. For a sum, use `step.loss` or `step.record`. Draw from the "
        "global generators, which are seeded for you. Keep a module's state with `register_buffer`"
    ),
    Origin.LAST_SHARD: (
        "`{}` is left over from the shard loop and affects training. Use `step.loss`, or `step.record` and "
        "`step.metrics`"
    ),
}
_IN_LOADING = (
    "`{}` carries over from sample to sample. Draw from the global generators, which are seeded for you"
)
_EDITED = "`{}` is changed in place inside the shard loop. Change it after `optimizer.step()`"
_NOT_TRACKED = "`{}` is changed inside the shard loop. Track its module, or put that in eval mode"
_MAX_NORM = (
    "`{0}` is changed by `max_norm` in each forward pass. Remove `max_norm`, and add "
    "`{0}.data.renorm_(2, 0, max_norm)` after `optimizer.step()`"
)
_NO_SOURCE = "the source of `{}` cannot be found, so it is not known what its shard loop carries over"


class ShardCheck:
    """Create it as the step loop begins. `announce` is called with the first reason that it finds.

    Attributes:
        reason: Why the trial is tied to one worker, and what to change.
    """

    def __init__(self, tracked: Tracked, loop: LoopSnapshots, announce: Callable[[str], None]) -> None:
        self.reason: str | None = None
        self._tracked, self._loop, self._announce = tracked, loop, announce
        self._check_at, self._took, self._checks = 0.0, 0.0, 0
        self._shards = Counter[int]()  # by shard loop
        self._before: tuple[Holders, Baseline, dict[str, int]] | None = None
        self._followed = {(frozenset[str](), frozenset[str]())}
        for path, layer in loop.reachable.holders.layers.items():
            if isinstance(layer, nn.Embedding | nn.EmbeddingBag) and layer.max_norm is not None:
                self._note(_MAX_NORM.format(f"{path.rpartition('>.')[2]}.weight"))
        if loop.loader.carried:
            self._note(_IN_LOADING.format(loop.loader.carried))
        self._note_flow(loop.flow)

    @property
    def has_run(self) -> bool:
        return self._loop.is_known_untied or bool(self.reason)

    @property
    def is_looking(self) -> bool:
        return self._before is not None

    def is_due(self, shard_loop: int) -> bool:
        """Call this as each shard begins. A step may have several shard loops, and each is checked in turn.

        The very first shard of each is passed over, since modules fill their caches in it.
        """
        self._shards[shard_loop] += 1
        if self.reason or self._shards[shard_loop] == 1:
            return False
        is_turn = shard_loop == self._checks % len(self._shards) and time.perf_counter() >= self._check_at
        return is_turn or self._shards[shard_loop] == 2

    def shard_begins(self) -> None:
        began = time.perf_counter()
        holders = Holders(self._loop.reachable.holders.roots, user_code.frames())
        # Checksums show what happens to the weights, and tracked buffers are reset between shards.
        buffers = (buffer for layer in self._tracked.layers for buffer in layer._buffers.values())
        for index, tensor in enumerate([*self._tensors(holders).values(), *buffers]):
            holders.name(index, tensor)
        self._before = holders, Baseline(holders, FOR_CHECKPOINTS), self._checksums(holders)
        self._took = time.perf_counter() - began

    def shard_ended(self) -> None:
        assert self._before is not None
        began = time.perf_counter()
        (holders, baseline, before), self._before = self._before, None
        for name, checksum in self._checksums(holders).items():
            if before.get(name) != checksum:
                is_buffer = not is_a(self._tensors(holders)[name], nn.Parameter)
                self._note((_NOT_TRACKED if is_buffer else _EDITED).format(name.rpartition(">.")[2]))
        found, in_buffers = baseline.compare(), set(map(memory_of, self._tracked.buffers.current().values()))
        found.edited = [each for each in found.edited if memory_of(each[2].obj) not in in_buffers]
        changes = list(_changed_names(holders, found))
        edited = frozenset(key for key, in_place in changes if in_place)
        rebound = frozenset(key for key, in_place in changes if not in_place)
        if (edited, rebound) not in self._followed:
            self._followed.add((edited, rebound))
            self._note_flow(Flow(holders.codes, edited, rebound))
        self._loop.is_known_untied = not self.reason
        now, self._checks = time.perf_counter(), self._checks + 1
        self._check_at = now + (self._took + now - began) / _LARGEST_SHARE_OF_TIME

    def _tensors(self, holders: Holders) -> dict[str, Tensor]:
        found = dict(zip(self._tracked.names(), self._tracked.parameters(), strict=True))
        tracked = set(map(id, self._tracked.layers))
        for path, layer in holders.layers.items():
            own = () if id(layer) in tracked else (*layer._parameters.items(), *layer._buffers.items())
            found |= {f"{path}.{name}": tensor for name, tensor in own if tensor is not None}
        return found

    def _checksums(self, holders: Holders) -> dict[str, int]:
        tensors = self._tensors(holders)
        return dict(zip(tensors, weights.checksums(list(tensors.values())), strict=True))

    def _note_flow(self, flow: Flow) -> None:
        for source in (each for each in flow.found if each.origin in _BY_ORIGIN):
            self._note(_BY_ORIGIN[source.origin].format(source.name.lstrip(".")))
        if flow.unreadable:
            self._note(_NO_SOURCE.format(flow.unreadable))

    def _note(self, reason: str) -> None:
        if not self.reason:
            self.reason, self._loop.is_known_untied = reason, False
            self._announce(reason)


def _changed_names(holders: Holders, found: Found) -> Iterator[tuple[str, bool]]:
    """Yield the name by which the user's code knows each changed value, and whether it changed in place."""
    changes = [(holder, name, False) for holder, name in found.rebound if not isinstance(holder, Locals)]
    changes += [(holder, name, not part.is_overwritten()) for holder, name, part in found.edited]
    for holder, name, in_place in changes:
        if holder.is_users:
            yield holder.key(name), in_place
        elif not _is_derived(holder, name):
            yield from ((key, True) for key in _names_of(holders, holder))


def _names_of(holders: Holders, holder: Holder) -> Iterator[str]:
    """A library's object counts as one value, under the names of the user's variables that lead to it."""
    owners = [
        each.owner
        for path, each in holders.by_path.items()
        if f"{holder.path}.".startswith((f"{path}.", f"{path}["))
    ]
    owners = [owner for owner in owners if not objects.is_users(owner)]
    for each in (each for each in holders.by_path.values() if each.is_users):
        for name, value in {**each.table, **each.table.get("_modules", {})}.items():
            if any(value is owner for owner in owners):
                yield each.key(name)


def _is_derived(holder: Holder, name: str) -> bool:
    """Pruning and the like compute a weight anew in each forward pass."""
    return any(f"{name}_{suffix}" in holder.table.get("_parameters", ()) for suffix in ("orig", "v"))
