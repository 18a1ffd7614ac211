"""Reports what a Lightning Trainer logs, and hands its `fit` to the trial if that is elastic."""

import functools
import re
from collections.abc import Callable
from typing import Any

from tuner.integrations import patching
from tuner.reporting import reports
from tuner.runtime import trainers

_OWN_NAMES = ("epoch", "trainer/global_step")  # WandbLogger adds these to every row
# For each name, whether it was logged since the last report. It is on the Trainer, so that it is saved.
_IS_NEW = "_is_new_for_tuner"
_SUFFIXES = re.compile(r"(_step|_epoch)?(/dataloader_idx_\d+)?$")


def connect(library: Any) -> None:
    """`library` is `lightning.pytorch` or `pytorch_lightning`, which are copies of each other."""
    callback = type("Reports", (_Reports, library.Callback), {"__module__": __name__})
    patching.around(library.Trainer, "__init__", _create)
    patching.around(library.Trainer, "_run", functools.partial(_run, library, callback))
    patching.around(library.LightningModule, "log", _log)


def _create(create: Callable[..., None], trainer: Any, *args: Any, **options: Any) -> None:
    if (session := trainers.session) and session.is_automatic and session.awaits_trainer:
        from tuner.integrations import lightning_loop

        lightning_loop.check_options(session, options)
    create(trainer, *args, **options)


def _run(
    library: Any, callback: type, run: Callable[..., Any], trainer: Any, *args: Any, **options: Any
) -> Any:
    # The search for a learning rate or a batch size also calls `fit`.
    if any(
        type(each).__name__.endswith("Finder") and vars(each).get("_early_exit") for each in trainer.callbacks
    ):
        if trainers.session:
            trainers.session.worker.abridges_outside_loop = False
        return run(trainer, *args, **options)
    vars(trainer)[_IS_NEW] = {}
    reports.send("claim", _OWN_NAMES)
    trainer.callbacks.append(reporting := callback())
    try:
        if (session := trainers.session) and trainer.state.fn == "fit":
            from tuner.integrations import lightning_loop

            fit, report = functools.partial(run, trainer), functools.partial(reporting._report, trainer, None)
            return lightning_loop.fit(library, session, trainer, fit, report, *args, **options)
        return run(trainer, *args, **options)
    finally:
        trainer.callbacks[:] = [each for each in trainer.callbacks if each is not reporting]


def _log(log: Callable[..., None], module: Any, name: str, *args: Any, **options: Any) -> None:
    """A name is the Trainer's from here on, though a logger or a progress bar shows its value first."""
    if (is_new := getattr(vars(module).get("_trainer"), _IS_NEW, None)) is not None:
        if name not in is_new:
            reports.send("claim", [name, f"{name}_step", f"{name}_epoch"])
        is_new[name] = True
    log(module, name, *args, **options)


class _Reports:
    """Makes a report for each validation, or for each epoch if there is no validation."""

    _due: dict[str, int] | None = None  # if a report is due: its epoch, during `fit`
    _is_evaluating = False  # until the evaluation has been reported

    def on_sanity_check_start(self, trainer: Any, module: Any) -> None:
        reports.send("mute", True)

    def on_sanity_check_end(self, trainer: Any, module: Any) -> None:
        reports.send("mute", False)

    def on_validation_batch_start(self, trainer: Any, *args: Any, **options: Any) -> None:
        """By now, callbacks have put in the weights that are to be evaluated."""
        if not self._is_evaluating and not trainer.sanity_checking and trainer.is_global_zero:
            self._is_evaluating = True
            reports.send("evaluation", True)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if trainer.sanity_checking:
            return
        self._due = {"epoch": trainer.current_epoch} if trainer.state.fn == "fit" else {}
        if not (self._due and trainer.is_last_batch):  # else the epoch's metrics follow
            self._report(trainer, module)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        if not (trainer.enable_validation and trainer.val_dataloaders):
            self._due = {"epoch": trainer.current_epoch}

    def on_test_end(self, trainer: Any, module: Any) -> None:
        self._due = {}
        self._report(trainer, module)

    def _report(self, trainer: Any, module: Any) -> None:
        due, self._due = self._due, None
        if due is None or not trainer.is_global_zero:
            return
        is_new, metrics = vars(trainer)[_IS_NEW], reports.numbers_in(trainer.callback_metrics)
        new = {n: v for n, v in metrics.items() if is_new.get(n, is_new.get(_SUFFIXES.sub("", n), True))}
        is_new.update(dict.fromkeys(is_new, False))
        reports.send("trainer", due | new, trainer.global_step)
        if self._is_evaluating:
            self._is_evaluating = False
            reports.send("evaluation", False)

    # By these hooks, the epoch's own metrics are known too.
    on_train_epoch_start = on_train_end = _report
