"""The training loop of a trial that has a Trainer.

The leader runs the real Trainer, which takes its batches from `fetch` and its gradients from `compute`. A
follower stays in `start`. It gets what has changed on the leader, and computes its shards.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import torch

from tuner.errors import TrainingError
from tuner.runtime import trainers
from tuner.runtime.protocol import Suspect
from tuner.training import seeding
from tuner.training.data.batches import Batch, Limits, open_feed
from tuner.training.data.sampling import Position
from tuner.training.data.sharding import Cutting, ShardAssignment
from tuner.training.trainers import changes
from tuner.training.trainers.adapter import Adapter
from tuner.training.trainers.holders import Holders
from tuner.training.trainers.pickling import Packed
from tuner.training.trainers.session import MODEL, Session
from tuner.training.trainers.shards import Shards
from tuner.training.trainers.snapshots import Progress, TrainerSnapshots
from tuner.training.trainers.variables import Variables
from tuner.training.trainers.weights import Gradients, Update, Weights
from tuner.training.untracked import advice


@dataclass(frozen=True)
class _EndStep:
    position: Position


@dataclass(frozen=True)
class _Load:
    position: Position
    count: int


@dataclass(frozen=True)
class _Compute:
    index: int
    context: Any
    weights: Update
    buffers: Any


class TrainerLoop:
    """Create it before the Trainer begins, and keep it `running` until that returns.

    Attributes:
        batches: Those of the latest `fetch`. The leader always has each one's last shard.
        measures: For each of them, what the adapter has measured of every shard.
    """

    def __init__(self, session: Session, adapter: Adapter) -> None:
        self.has_shards = session.job.shards > 1
        self.has_started = False
        self.batches: list[Batch] = []
        self.measures: list[list[Any]] = []
        self._session, self._worker, self._adapter = session, session.worker, adapter
        self._is_alone = False  # followers would compute something else, so the leader takes every shard
        self._has_stepped = self._has_ended_epoch = self._has_unsent_step = False
        self._feed_at: Position | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        self._session.begin()
        try:
            yield
        finally:
            if self.has_started:
                self._count_steps()
                self._session.trial._trainer_loop = None
                self._worker.leave_loop()
        self._worker.check_may_go_on()

    def start(self, epoch: int) -> None:
        """Restore the trial's state, if it has any. On a follower this does not return."""
        session, worker, adapter = self._session, self._worker, self._adapter
        names = [f"optimizer{number or ''}" for number in range(len(adapter.optimizers))]
        session.optimizer_names = names
        tracked = {MODEL: adapter.model} | dict(zip(names, adapter.optimizers, strict=True))
        own = worker.tracked.stateful
        session.trial.track(**{name: obj for name, obj in tracked.items() if own.get(name) is not obj})
        worker.tracked.freeze()
        self._feed = open_feed(
            adapter.loader, Cutting(worker.job.shards), Limits(None, adapter.epoch_batches)
        )
        holders = Holders(adapter)
        self.weights = Weights(worker.tracked.parameters(), holders.layers)
        for index, parameter in enumerate(self.weights.parameters):
            holders.name(index, parameter)
        folder = trainers.working_directory() if worker.job.folder else None
        self._variables = Variables(adapter, holders, folder, self.has_shards)
        self._shards = Shards(worker, adapter, self._variables, self.weights)
        # The seed is the script's own if it has set one, so that it means what it does in a direct run.
        self.progress = Progress(torch.initial_seed(), epoch, adapter.global_step())

        def snapshots(data: dict[str, int]) -> TrainerSnapshots:
            data |= adapter.fingerprint()
            parts = self._variables, self.weights, self.progress, adapter.keeps_gradients
            self._snapshots = TrainerSnapshots(session, data, *parts)
            return self._snapshots

        if not worker.job.leads:
            self.weights.touch()
        worker.compares_copies = False  # a follower's weights are those of its last batch
        worker.enter_loop(adapter.loader, lambda: adapter.last_step, by_epochs=True, for_trainer=snapshots)
        self._global_step, self.has_started = adapter.global_step(), True
        session.trial._trainer_loop = self
        if not worker.job.leads:
            self._follow()
        for suspect in self._variables.hidden():
            self._go_on_alone(suspect)

    def completed_steps(self, what: str) -> int:
        if self._shards.is_running:
            raise TrainingError(f"{what} is in the training step, which runs once for each shard of a batch")
        self._count_steps()
        return self._worker.position.step

    def fetch(self, epoch: int, count: int = 1) -> list[Any]:
        """Return the last shard of each of the epoch's next batches. The trial may first resize or pause."""
        progress = self.progress
        if epoch != progress.epoch:
            progress.epoch, progress.batches_in_epoch, progress.samples_in_epoch = epoch, 0, 0
        elif self._has_ended_epoch:
            return []
        self._count_steps()
        if is_sent := self._has_stepped:
            self._end_step()
        changed = None if is_sent else self._changes()
        if self._has_followers:
            self._exchange((_Load(progress.position, count), changed))
        self._load(progress.position, count)
        for batch in self.batches:
            progress.batches, progress.batches_in_epoch = progress.batches + 1, progress.batches_in_epoch + 1
            progress.samples_in_epoch += sum(batch.sizes)
        self._has_ended_epoch = self.batches[-1].ends_epoch
        self.seed("batch", progress.batches)
        return [batch.local_shards[len(batch.sizes) - 1] for batch in self.batches]

    def compute(self, index: int, context: Any) -> tuple[list[Any], Gradients]:
        """Run every shard of one of `batches`. Returns the adapter's results, and the batch's gradients."""
        start, batch = self.weights.copy_buffers(), self.batches[index]
        if self._has_followers and (layer := self._snapshots.structure.changed_layer()):
            self._go_on_alone(advice.for_structure(layer))
        changed = self._changes()
        if self._has_followers:
            update, self._has_unsent_step = self.weights.update(after_step=self._has_unsent_step), False
            self._exchange((_Compute(index, context, update, self.weights.buffers_to_send(start)), changed))
        else:
            self._variables.accept_recent()
            if len(batch.local_shards) < len(batch.sizes):
                self._load(self.batches[0].position, len(self.batches))
        part = self._shards.run(self.batches[index], self.progress.seed, context, start)
        others = self._gather("gradients", None)[1:] if self._has_followers else []
        combined = self._shards.combine(part, others)
        self.seed("after the shards", batch.position.step)
        return combined

    def seed(self, *labels: int | str) -> None:
        seeding.seed_all(self.progress.seed, *labels)

    @property
    def _has_followers(self) -> bool:
        return self._worker.group.size > 1 and not self._is_alone

    def _count_steps(self) -> None:
        if self._worker.job.leads and (now := self._adapter.global_step()) != self._global_step:
            self._global_step, self._has_stepped = now, True
            self._worker.position = replace(self._worker.position, step=self._worker.position.step + 1)

    def _end_step(self) -> None:
        worker, self._has_stepped, self._has_unsent_step = self._worker, False, True
        worker.position = replace(self.progress.position, step=worker.position.step)
        if worker.group.size > 1:
            self._exchange((_EndStep(worker.position), self._changes()))
        worker.step_ended(last=False)

    def _load(self, position: Position, count: int) -> None:
        worker, group = self._worker, self._worker.group
        if position != self._feed_at:
            self._feed.start(self.progress.seed, position)
        assignment = ShardAssignment(group.rank, group.size) if self._has_followers else ShardAssignment()
        self.batches = []
        with self._variables.loading(lambda name: self._note_changed_data(name, position), worker.suspect):
            while len(self.batches) < count and not (self.batches and self.batches[-1].ends_epoch):
                self.batches.append(self._feed.take(assignment))
        self._feed_at = self.batches[-1].after
        worker.step_begins(self.batches[0])
        if self.has_shards and self._adapter.measures_shards:
            own = [{n: self._adapter.measure(s) for n, s in b.local_shards.items()} for b in self.batches]
            every = self._gather("measures", own) if self._has_followers else [own]
            self.measures = [_in_order(parts) for parts in zip(*filter(None, every), strict=True)]

    def _note_changed_data(self, name: str, position: Position) -> None:
        loader = self._adapter.loader
        if loader.num_workers and (loader.persistent_workers or position.samples) and position.step:
            problem = "changes while the loader's processes run, which see that only when they restart"
            remedy = "Change it between epochs and turn `persistent_workers` off, or use no loader processes"
            self._worker.suspect(Suspect(name, "attribute", problem, remedy))

    def _go_on_alone(self, suspect: Suspect) -> None:
        self._is_alone = True
        self._worker.suspect(suspect, is_lost_by_growth=False)

    def _changes(self) -> Packed | None:
        """Return what followers need to know. If some of it cannot be sent, the leader goes on alone."""
        if not self._has_followers:
            return None
        packed, failed = self._variables.for_followers()
        for change in failed:
            self._go_on_alone(advice.for_unsaveable(changes.label(change.holder, change.name), change.value))
        return None if failed else packed

    def _exchange(self, message: Any) -> Any:
        """Pass the leader's message to every follower."""
        group = self._worker.group
        return group.all_to_all("the Trainer's next order", [message] * group.size, copy=True)[0]

    def _gather(self, topic: str, value: Any) -> list[Any]:
        """Pass every worker's value to the leader."""
        group = self._worker.group
        return group.all_to_all(topic, [value] + [None] * (group.size - 1), copy=True)

    def _follow(self) -> NoReturn:
        worker = self._worker
        while True:
            order, changed = self._exchange(None)
            if changed:
                self._variables.apply(changed)
            if isinstance(order, _EndStep):
                worker.position = order.position
                worker.step_ended(last=False)
            elif isinstance(order, _Load):
                self._load(order.position, order.count)
            else:
                self.weights.apply(order.weights)
                self.weights.apply_buffers(*order.buffers)
                self._variables.accept_recent()
                batch, start = self.batches[order.index], self.weights.copy_buffers()
                part = self._shards.run(batch, self.progress.seed, order.context, start)
                self._gather("gradients", self._shards.pack(part))


def _in_order(parts: Iterable[Mapping[int, Any]]) -> list[Any]:
    merged = {number: value for part in parts for number, value in part.items()}
    return [merged[number] for number in sorted(merged)]
