"""Runs one worker's shards of a Trainer's batch, and combines all workers' results on the leader.

Every shard begins with the same state. Afterwards the leader has shard 0's buffers, the last shard's
assignments, and what all shards have appended to lists.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tuner.runtime import reports
from tuner.training import seeding
from tuner.training.data.batches import Batch
from tuner.training.distributed import reduction
from tuner.training.distributed.reduction import Subtree
from tuner.training.state import buffers
from tuner.training.trainers import changes
from tuner.training.trainers.adapter import Adapter
from tuner.training.trainers.changes import Change, Kind
from tuner.training.trainers.variables import Variables
from tuner.training.trainers.weights import Gradients, Weights
from tuner.training.trial_worker import TrialWorker
from tuner.training.untracked import objects


@dataclass
class Part:
    """One worker's part of a batch."""

    # By shard: the adapter's result, what was appended, and a hash of each other change to the user's objects
    shards: dict[int, tuple[Any, list[Change], dict[str, int]]] = field(default_factory=dict)
    subtrees: list[Subtree[int]] = field(default_factory=list)
    buffer_values: buffers.Values = field(default_factory=dict)


class Shards:
    def __init__(self, worker: TrialWorker, adapter: Adapter, variables: Variables, weights: Weights) -> None:
        self.is_running = False
        self._worker, self._adapter, self._variables, self._weights = worker, adapter, variables, weights
        self._assigned: list[Change] = []  # by the latest shard
        self._calls: list[tuple[Any, ...]] = []  # that it has made to wandb or `tuner.report`
        self._warned: set[str] = set()

    def run(self, batch: Batch, seed: int, context: Any, start: buffers.Values) -> Part:
        """The variables' recent baseline must be up to date, and `start` a copy of the buffers."""
        part, weights, recent = Part(), self._weights, self._variables.recent
        holders, index = self._variables.holders.by_path, batch.position.step
        accumulated = weights.take_gradients()
        for number, shard in batch.local_shards.items():
            self._worker.shard_begins()
            seeding.seed_all(seed, "shard", index, number)
            self.is_running, self._calls = True, []
            try:
                with reports.redirect_to(lambda *call: self._calls.append(call)):
                    result = self._adapter.run_shard(shard, index, number, batch.sizes, context)
            finally:
                self.is_running = False
            self._worker.shard_ended()
            reduction.push(part.subtrees, Subtree(number, 1, weights.take_gradients()))
            found = recent.compare()
            kept = [change for change in found.changes if not holders[change.holder].is_replayed]
            self._assigned = [change for change in kept if change.kind is not Kind.APPEND]
            appended = [change for change in kept if change.kind is Kind.APPEND]
            part.shards[number] = result, appended, self._hashes(self._assigned, number)
            recent.undo(found)
            if number == 0:
                part.buffer_values = buffers.changes(weights.buffers.copy("after shard 0"), start)
            weights.buffers.reset(start)
        weights.add_gradients(accumulated)
        return part

    def pack(self, part: Part) -> Any:
        packed = self._variables.pickling.pack(part.shards, self._variables.recent.addresses())
        return packed, part.subtrees, part.buffer_values

    def combine(self, own: Part, packed: Iterable[Any]) -> tuple[list[Any], Gradients]:
        """Return the adapter's result for each shard, and the batch's gradients."""
        parts = [own, *(Part(self._variables.pickling.unpack(each[0]), *each[1:]) for each in packed)]
        by_number = {number: shard for part in parts for number, shard in part.shards.items()}
        results, appended, hashes = zip(*(by_number[number] for number in sorted(by_number)), strict=True)
        holders = self._variables.holders
        changes.apply(holders, self._assigned)
        for each in appended:
            changes.apply(holders, each, adds_up=True)
        for part in parts:
            self._weights.buffers.assign(part.buffer_values)
        for name in sorted({name for each in hashes for name in each} - self._warned):
            if len({each.get(name) for each in hashes}) > 1:
                self._warned.add(name)
                self._worker.warn(_assigned_in_a_shard(name))
        for call in self._calls:
            reports.send(*call)
        return list(results), reduction.total(tree for part in parts for tree in part.subtrees)

    def _hashes(self, assigned: list[Change], number: int) -> dict[str, int]:
        found, holders = {}, self._variables.holders
        for change in (change for change in assigned if holders.by_path[change.holder].is_users):
            # Every shard leaves a generator in the same state, because all have drawn the same numbers.
            is_generator = objects.is_a(change.target, objects.GENERATORS)
            state = number if is_generator else objects.fingerprint(change.value, holders.names)
            found[changes.label(change.holder, change.name)] = zlib.crc32(repr(state).encode())
        return found


def _assigned_in_a_shard(name: str) -> str:
    return (
        f"`{name}` is changed in the training step, which runs once for each shard of a batch. Each shard "
        "begins with its earlier value, and only the last one's change is kept. Append to a list, use a "
        "logged metric or the global random generators, or set `shards: 1`"
    )
