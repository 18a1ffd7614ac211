"""Reports what a Lightning Trainer logs, and hands its `fit` to the trial if that is to be resized."""

import functools
from collections.abc import Callable
from typing import Any

from tuner.integrations import patching
from tuner.runtime import reports, trainers

_OWN_NAMES = ("epoch", "trainer/global_step")  # WandbLogger adds these to every row


def connect(library: Any) -> None:
    """`library` is `lightning.pytorch` or `pytorch_lightning`, which are copies of each other."""
    name = f"Reports_{library.__name__.replace('.', '_')}"  # a spawned process finds the class by this name
    if name in globals():
        return
    callback = globals()[name] = type(name, (_Reports, library.Callback), {"__module__": __name__})
    patching.around(library.Trainer, "__init__", _create)
    patching.around(library.Trainer, "_run", functools.partial(_run, library, callback))
    patching.around(library.LightningModule, "log", _log)


def _create(create: Callable[..., None], trainer: Any, *args: Any, **options: Any) -> None:
    if (session := trainers.session) and session.is_automatic and session.awaits_trainer:
        from tuner.integrations import lightning_limits

        lightning_limits.check_options(session, options)
    create(trainer, *args, **options)


def _run(
    library: Any, callback: type, run: Callable[..., Any], trainer: Any, *args: Any, **options: Any
) -> Any:
    # The search for a learning rate or a batch size also calls `fit`.
    finders = (library.callbacks.LearningRateFinder, library.callbacks.BatchSizeFinder)
    if any(isinstance(each, finders) and getattr(each, "_early_exit", False) for each in trainer.callbacks):
        return run(trainer, *args, **options)
    reports.send("claim", _OWN_NAMES)
    trainer.callbacks.append(reporting := callback())
    try:
        if (session := trainers.session) and trainer.state.fn == "fit":
            if session.resizes(trainer):
                from tuner.integrations import lightning_loop

                return lightning_loop.fit(
                    library, session, trainer, functools.partial(run, trainer), *args, **options
                )
            session.note_unresized(args[0])
        return run(trainer, *args, **options)
    finally:
        trainer.callbacks[:] = [each for each in trainer.callbacks if each is not reporting]


_claimed: set[str] = set()


def _log(log: Callable[..., None], module: Any, name: str, *args: Any, **options: Any) -> None:
    """A name is the Trainer's from here on, though a logger or a progress bar shows its value first."""
    if name not in _claimed and module._trainer:
        _claimed.add(name)
        reports.send("claim", [name, f"{name}_step", f"{name}_epoch"])
    log(module, name, *args, **options)


class _Reports:
    """Makes a report for each validation, or for each epoch if there is no validation."""

    _is_due = False

    def on_sanity_check_start(self, trainer: Any, module: Any) -> None:
        reports.send("mute", True)

    def on_sanity_check_end(self, trainer: Any, module: Any) -> None:
        reports.send("mute", False)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if trainer.sanity_checking:
            return
        self._is_due = True
        if not (trainer.state.fn == "fit" and trainer.is_last_batch):  # else the epoch's metrics follow
            self._report(trainer)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        self._is_due = self._is_due or not (trainer.enable_validation and trainer.val_dataloaders)

    def on_test_end(self, trainer: Any, module: Any) -> None:
        self._is_due = True
        self._report(trainer)

    def _report(self, trainer: Any, module: Any = None) -> None:
        if self._is_due and trainer.is_global_zero:
            metrics = (
                {"epoch": trainer.current_epoch - (module is not None)} if trainer.state.fn == "fit" else {}
            )
            reports.send(
                "trainer", metrics | reports.numbers_in(trainer.callback_metrics), trainer.global_step
            )
        self._is_due = False

    # By these hooks, the epoch's own metrics are known too.
    on_train_epoch_start = on_train_end = _report
