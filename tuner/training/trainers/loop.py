"""The stretch of a trial in which its Trainer can be saved: whenever it asks for a batch after a step."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from torch import nn

from tuner.training.state.inheriting.pbt_restore import nothing_left
from tuner.training.state.object_graph.reachable import Reachable
from tuner.training.state.source import user_code
from tuner.training.trainers.adapter import Adapter
from tuner.training.trainers.loading import Loading
from tuner.training.trainers.session import Session
from tuner.training.trainers.snapshots import EpochStage, TrainerSnapshots


class TrainerLoop:
    """Create it before the Trainer begins, and keep it `running` until that returns.

    If it finds state that no checkpoint can hold, it takes no more of them, and only passes the batches on.
    """

    def __init__(self, session: Session, adapter: Adapter) -> None:
        self.has_started = False
        self._session, self._worker, self._adapter = session, session.worker, adapter
        self._is_saving = self._has_stepped = self._has_finished = False
        self._frames = len(user_code.frames())  # those that run until the Trainer returns

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._leave()
        self._worker.check_may_go_on()

    def start(self, epoch: int, iterator: Iterator[Any] | None = None) -> tuple[int, int]:
        """Restore the trial's state, if it has any. Returns the epoch, and the batches already taken in it.

        `iterator` is that of the first epoch, if the Trainer has made it by now.
        """
        session, worker, adapter = self._session, self._worker, self._adapter
        self.has_started, self._iterator = True, iterator
        session.track(adapter.model, adapter.optimizers)
        if any(map(nn.parameter.is_lazy, adapter.model.parameters())):
            session.go_without_checkpoints("its model has lazy layers")
            return epoch, 0
        worker.tracked.freeze()
        frames = user_code.frames()[: self._frames]
        reachable = Reachable(worker.tracked, adapter, frames, checks_frozen=True)
        self._loading = Loading(adapter, reachable.variables, iterator)
        obstacle = self._loading.obstacle or reachable.obstacle()
        if obstacle and not worker.job.checkpoint:
            session.go_without_checkpoints(obstacle)
            return epoch, 0
        self._snapshots = TrainerSnapshots(session, adapter, reachable, self._loading, epoch)
        worker.enter_trainer_loop(self._snapshots, adapter.last_step)
        self._global_step, self._is_saving = adapter.global_step(), True
        session.trial._trainer_steps = self.completed_steps
        return self._snapshots.epoch, self._loading.batches

    @property
    def stage(self) -> EpochStage:
        """That of the epoch. It is "running", except in the one in which another trial's state was taken."""
        return self._snapshots.stage if self._is_saving else "running"

    @property
    def batches(self) -> int:
        """How many the Trainer has taken in this epoch."""
        return self._loading.batches if self._is_saving else 0

    def check_steps_are_left(self, done: int, limit: float, unit: str) -> None:
        if self._worker.job.is_fork and done >= limit:
            raise nothing_left(done, int(limit), unit)

    def finish(self, stage: EpochStage) -> None:
        """The Trainer has taken its last batch. Keep this state for forks, unless one is kept already."""
        if self._is_saving and not self._has_finished:
            self.completed_steps()
            self._has_finished, self._snapshots.stage = True, stage
            self._worker.keep_last_state()

    def begin_epoch(self, epoch: int) -> None:
        if self._is_saving:
            self._snapshots.epoch, self._snapshots.stage = epoch, "running"
            self._loading.begin_epoch()
        else:
            self._iterator = self._adapter.batches()

    def take(self, *, is_exhausted: bool) -> Any:
        """Return the next batch, or raise StopIteration. The trial may first resize, save or pause."""
        self.completed_steps()
        if self._is_saving and self._has_stepped and not (is_exhausted and self._loading.batches):
            self._has_stepped = False
            self._worker.step_ended(last=False)
        if self._is_saving and (obstacle := self._snapshots.found_obstacle or self._loading.obstacle):
            self._leave()
            self._session.go_without_checkpoints(obstacle)
            self._iterator = self._loading.iterator
        if self._is_saving:
            return self._loading.take()
        assert self._iterator is not None
        return next(self._iterator)

    def completed_steps(self) -> int:
        if self._is_saving and (now := self._adapter.global_step()) != self._global_step:
            self._global_step, self._has_stepped = now, True
            self._worker.position = replace(self._worker.position, step=self._worker.position.step + 1)
        return self._worker.position.step

    def _leave(self) -> None:
        if self._is_saving:
            self.completed_steps()
            self._is_saving, self._session.trial._trainer_steps = False, None
            self._worker.leave_loop()
