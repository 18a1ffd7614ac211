"""Connects other libraries to the trial. Each module is imported only once its library is."""

import sys
from typing import TYPE_CHECKING, TypeVar

from tuner.errors import TrainingError
from tuner.runtime import trainers

if TYPE_CHECKING:
    from tuner.training.trial import Trial

__all__ = ["elastic"]

Trainer = TypeVar("Trainer")

_MODULES = {
    "lightning.pytorch.trainer.trainer": "lightning.pytorch",
    "pytorch_lightning.trainer.trainer": "pytorch_lightning",
    "transformers.trainer": "transformers.trainer",
}


def elastic(trial: "Trial", trainer: Trainer) -> Trainer:
    """Let a Lightning or Hugging Face Trainer be resized, paused and recovered, bit for bit.

    This is `elastic: true` for a training function. Call it before `fit` or `train`, and do not call
    `trial.steps`.

    Args:
        trial: The training function's argument.
        trainer: A Trainer that asks for one device.

    Returns:
        The same Trainer.

    Raises:
        TrainingError: `trainer` is neither kind of Trainer, or the sweep has a training method that a Trainer
            cannot use. `fit` or `train` raises it if the Trainer has several devices.

    Example:
        >>> def train(trial):
        ...     trainer = tuner.integrations.elastic(trial, lightning.Trainer(max_epochs=5))
        ...     trainer.fit(Classifier(trial.params["lr"]), Digits())
    """
    from tuner.integrations import lightning, transformers
    from tuner.training.trainers.session import Session
    from tuner.training.trial import Trial

    if not isinstance(trial, Trial):
        raise TrainingError(f"call elastic(trial, trainer): its first argument is a {type(trial).__name__}")
    modules = (_MODULES.get(kind.__module__) for kind in type(trainer).__mro__)
    if not (name := next(filter(None, modules), None)):
        raise TrainingError(f"expected a Lightning or Hugging Face Trainer, not a {type(trainer).__name__}")
    (transformers if name.startswith("transformers") else lightning).connect(sys.modules[name])
    if trainers.session is None or trainers.session.awaits_trainer:
        trainers.session = Session(trial, trainer)
    trial._worker.split_calls.start()
    return trainer
