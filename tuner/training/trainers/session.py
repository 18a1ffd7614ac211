"""What the Trainers of an elastic trial need to know about it. The first one is saved in checkpoints."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from torch import nn
from torch.optim import Optimizer

from tuner.errors import TrainingError
from tuner.runtime import trainers
from tuner.training.trainers.adapter import MODEL

if TYPE_CHECKING:
    from tuner.training.trial import Trial

_RULES_CHANGED = (
    "an earlier release saved this Trainer. From here on its training step gets whole batches, in the order "
    "of its own loader, so the rest of this epoch may repeat or omit samples"
)


class Session:
    """Without `trainer`, the first Trainer that trains is the one to be saved."""

    def __init__(self, trial: "Trial", trainer: object = None) -> None:
        self.trial, self.worker, self.job = trial, trial._worker, trial._worker.job
        self._optimizer_names: list[str] = []
        self._trainer = trainer
        self._has_trained = False
        view = trainers.view if self.job.folder else None
        self._view = view if view and view.folders.has_own else None
        self._files_at_start = self.files() if self.job.checkpoint else []
        methods = self.job.methods
        if methods.sync != "all_reduce" or methods.shard_optimizer or methods.noise_scale:
            self._refuse("`sync`, `shard_optimizer`, `noise_scale` or `adaptive_batch`")

    @property
    def is_automatic(self) -> bool:
        return self._trainer is None

    @property
    def awaits_trainer(self) -> bool:
        return not self._has_trained

    def begin(self, trainer: object, obstacle: str | None) -> bool:
        """A Trainer begins to train. Returns whether it is to be saved, which `obstacle` rules out."""
        if (
            self._has_trained
            or self.job.is_resumable
            or self.worker.has_entered_loop
            or not (self.is_automatic or trainer is self._trainer)
        ):
            return False
        self._has_trained = True
        if obstacle:
            self.go_without_checkpoints(obstacle)
        return not obstacle

    def track(self, model: nn.Module, optimizers: Sequence[Optimizer] = ()) -> None:
        """The trial's digest and final checkpoint are those of the model that it trained last."""
        named = {f"optimizer{number or ''}": optimizer for number, optimizer in enumerate(optimizers)}
        tracked = self.worker.tracked
        tracked.remove(tracked.stateful.keys() & {MODEL, *named, *self._optimizer_names})
        tracked.add({MODEL: model} | named)
        self._optimizer_names = list(named)

    def go_without_checkpoints(self, obstacle: str) -> None:
        if self.job.generations or (self.job.is_fork and not self.worker.has_entered_loop):
            user = "a fork" if self.job.is_fork else "`method: pbt`"
            raise TrainingError(f"{user} needs checkpoints, and this Trainer has none, because {obstacle}")
        self.worker.guard.warn_of(obstacle)

    def note_older_checkpoint(self, step: int) -> None:
        self.worker.note_rules_changed(step, _RULES_CHANGED)

    def refuse_devices(self, what: str) -> NoReturn:
        self._refuse(what, "Ask for one device and no strategy: the trial's workers share each batch. ")

    def is_from_an_earlier_process(self, path: str | os.PathLike[str]) -> bool:
        """A script may resume from a file if it finds one. The trial's first process did not find this."""
        if not (view := self._view) or not self.job.checkpoint:
            return False
        full = Path(os.path.abspath(path))  # noqa: PTH100
        return full.is_relative_to(view.path) and not view.is_in_project(full.relative_to(view.path))

    def files(self) -> list[str]:
        return self._view.files() if self._view else []

    def remove_files_except(self, kept: Collection[str]) -> None:
        """Remove what a crashed process wrote after its checkpoint, so that it is written as before."""
        for name in {*self._files_at_start} - {*kept}:
            assert self._view is not None
            (self._view.path / name).unlink(missing_ok=True)

    def _refuse(self, what: str, other_way: str = "") -> NoReturn:
        switch = "`elastic: true` from the sweep" if self.is_automatic else "the call of `elastic`"
        raise TrainingError(
            f"a Trainer with {what} cannot be resized exactly. {other_way}"
            f"To run it as it is, on one worker, remove {switch}"
        )
