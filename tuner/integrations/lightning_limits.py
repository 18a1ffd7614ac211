"""Refuses the settings of a Lightning Trainer that cannot be resized exactly."""

import inspect
from collections.abc import Mapping
from typing import Any

from tuner.integrations import patching
from tuner.training.trainers.session import Session

OLDEST, NEWEST = "2.4", "2.6"

_ONE_DEVICE = "Ask for one device and no strategy: the trial's workers share each batch."


def check_options(session: Session, options: Mapping[str, Any]) -> None:
    """Lightning's own error for these would only name a missing package or GPU."""
    strategy, devices = options.get("strategy", "auto"), options.get("devices")
    if isinstance(strategy, str) and strategy not in ("auto", "single_device"):
        session.refuse(f"strategy={strategy!r}", _ONE_DEVICE)
    count = len(devices) if isinstance(devices, list | tuple) else devices
    if str(count).isdigit() and int(str(count)) > 1:
        session.refuse(f"devices={devices!r}", _ONE_DEVICE)


def check_trainer(library: Any, session: Session, trainer: Any, module: Any) -> None:
    if not patching.is_within(version := library.__version__, OLDEST, NEWEST):
        session.refuse(f"Lightning {version}", f"Versions {OLDEST} to {NEWEST} are tested.")
    if not isinstance(trainer.strategy, library.strategies.SingleDeviceStrategy) or trainer.num_nodes > 1:
        session.refuse(f"{type(trainer.strategy).__name__} on {trainer.world_size} devices", _ONE_DEVICE)
    timers = [each for each in trainer.callbacks if isinstance(each, library.callbacks.Timer)]
    if any(timer.time_remaining() is not None for timer in timers):
        session.refuse("`max_time`", "The sweep's `trial_timeout` limits a trial's time.")
    if getattr(trainer, "_val_check_time_interval", None) is not None:
        session.refuse("a time as `val_check_interval`", "Give a number of batches.")
    if trainer.reload_dataloaders_every_n_epochs:
        session.refuse("`reload_dataloaders_every_n_epochs`")
    if "dataloader_iter" in inspect.signature(module.training_step).parameters:
        session.refuse("a `training_step` that takes `dataloader_iter`")
    if not module.automatic_optimization and session.job.shards > 1:
        session.refuse("manual optimization", "With `shards: 1` it can still be paused and recovered.")
