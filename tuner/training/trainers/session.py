"""A trial's request that a Trainer be resized, and what that Trainer needs to know about the trial."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from torch import nn

from tuner.errors import TrainingError
from tuner.runtime import trainers

if TYPE_CHECKING:
    from tuner.training.trial import Trial

MODEL = "model"

_TRAINS_AGAIN = (
    "only a trial's first `fit` or `train` is resized and paused. A later one runs to its end on one worker, "
    "and after a crash it starts again"
)
_NO_TRAINER = "`elastic` had no effect, because no Lightning or Hugging Face Trainer was trained"


class Session:
    """Without `trainer`, the first Trainer that trains is resized."""

    def __init__(self, trial: "Trial", trainer: object = None) -> None:
        self.trial, self.worker, self.job = trial, trial._worker, trial._worker.job
        self.optimizer_names: list[str] = []
        self._trainer = trainer
        self._has_trained = False
        view = trainers.view if self.job.folder else None
        self._view = view if view and view.folders.has_own else None
        self._files_at_start = self.files() if self.job.checkpoint and self.job.leads else []
        methods = self.job.methods
        if methods.sync != "all_reduce" or methods.shard_optimizer or methods.noise_scale:
            self.refuse("`sync`, `shard_optimizer`, `noise_scale` or `adaptive_batch`")
        if self.job.generations:
            self.refuse("`method: pbt`")

    @property
    def is_automatic(self) -> bool:
        return self._trainer is None

    @property
    def awaits_trainer(self) -> bool:
        return not self._has_trained

    def resizes(self, trainer: object) -> bool:
        return not self._has_trained and (self.is_automatic or trainer is self._trainer)

    def begin(self) -> None:
        self._has_trained = True

    def note_unresized(self, model: nn.Module) -> None:
        """The trial's digest and final checkpoint are those of the model that it trained last."""
        if self._has_trained:
            self.worker.warn(_TRAINS_AGAIN)
            self.worker.tracked.replace(MODEL, model, without=self.optimizer_names)

    def end(self) -> None:
        if not self._has_trained:
            self.worker.warn(_NO_TRAINER)

    def refuse(self, what: str, other_way: str = "") -> None:
        switch = "`elastic: true` from the sweep" if self.is_automatic else "the call of `elastic`"
        raise TrainingError(
            f"a Trainer with {what} cannot be resized exactly. {other_way}{' ' * bool(other_way)}"
            f"To run it as it is, on one worker, remove {switch}"
        )

    def is_from_an_earlier_process(self, path: str | os.PathLike[str]) -> bool:
        """A script may resume from a file if it finds one. The trial's first process did not find this."""
        if not (view := self._view) or (self.job.leads and not self.job.checkpoint):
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
