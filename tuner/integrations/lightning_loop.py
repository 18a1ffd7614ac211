"""Lets the trial save a Lightning Trainer between the steps of its `fit`, and restore it."""

import copy
import functools
import inspect
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from tuner.integrations import patching
from tuner.training.trainers.adapter import Adapter
from tuner.training.trainers.loop import TrainerLoop
from tuner.training.trainers.session import Session

OLDEST, NEWEST = "2.4", "2.6"

_ABRIDGED_EPOCHS, _ABRIDGED_VALIDATION_BATCHES = 3, 4
# Below the library's package. Each process has its own objects of the classes in these modules.
_OPAQUE = (
    *("loggers", "profilers", "strategies", "accelerators", "core.optimizer", "loops.fetchers"),
    *("callbacks.progress", "callbacks.model_summary", "callbacks.rich_model_summary", "callbacks.timer"),
    *("utilities.combined_loader", "utilities.model_helpers"),
    *(
        f"trainer.connectors.{name}_connector"
        for name in ("accelerator", "callback", "checkpoint", "data", "signal")
    ),
)


def check_options(session: Session, options: Mapping[str, Any]) -> None:
    """Lightning's own error for these would only name a missing package or GPU."""
    strategy, devices = options.get("strategy", "auto"), options.get("devices")
    if isinstance(strategy, str) and strategy not in ("auto", "single_device"):
        session.refuse_devices(f"strategy={strategy!r}")
    count = len(devices) if isinstance(devices, list | tuple) else devices
    if str(count).isdigit() and int(str(count)) > 1:
        session.refuse_devices(f"devices={devices!r}")


def fit(
    library: Any,
    session: Session,
    trainer: Any,
    run: Callable[..., Any],
    report: Callable[[], None],
    module: Any,
    **options: Any,
) -> Any:
    """`report` sends the report of the last epoch, if that is still due."""
    if not isinstance(trainer.strategy, library.strategies.SingleDeviceStrategy) or trainer.num_nodes > 1:
        session.refuse_devices(f"{type(trainer.strategy).__name__} on {trainer.world_size} devices")
    if session.job.abridged:
        _abridge(trainer, session.job.abridged)
        session.worker.abridges_outside_loop = False
    if not session.begin(trainer, _obstacle(library, trainer, module)):
        session.track(module)
        return run(module, **options)
    if options.get("ckpt_path") and session.is_from_an_earlier_process(options["ckpt_path"]):
        options["ckpt_path"] = None
    adapter, loop = _Lightning(library, session, trainer, module), trainer.fit_loop
    with (
        adapter.loop.running(),
        patching.replaced(loop.epoch_loop, run=functools.partial(adapter.run_epoch, loop.epoch_loop.run)),
        patching.replaced(
            loop,
            on_advance_end=functools.partial(adapter.end_epoch, loop.on_advance_end),
            on_run_end=functools.partial(adapter.end_training, report, loop.on_run_end),
        ),
    ):
        return run(module, **options)


def _obstacle(library: Any, trainer: Any, module: Any) -> str | None:
    """Return why the Trainer cannot be saved, if its settings show that."""
    timers = [each for each in trainer.callbacks if isinstance(each, library.callbacks.Timer)]
    finders = (library.callbacks.LearningRateFinder, library.callbacks.BatchSizeFinder)
    reasons = {
        f"Lightning {library.__version__} is not among the tested versions, {OLDEST} to {NEWEST}": (
            not patching.is_within(library.__version__, OLDEST, NEWEST)
        ),
        "it has a `max_time`": any(timer.time_remaining() is not None for timer in timers),
        "its `val_check_interval` is a time": getattr(trainer, "_val_check_time_interval", None) is not None,
        "it has `reload_dataloaders_every_n_epochs`": trainer.reload_dataloaders_every_n_epochs,
        "its `training_step` takes `dataloader_iter`": (
            "dataloader_iter" in inspect.signature(module.training_step).parameters
        ),
        "a callback searches for a learning rate or a batch size": (
            any(isinstance(each, finders) for each in trainer.callbacks)
        ),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _abridge(trainer: Any, steps: int) -> None:
    epochs = trainer.max_epochs if 0 < (trainer.max_epochs or 0) < _ABRIDGED_EPOCHS else _ABRIDGED_EPOCHS
    trainer.fit_loop.max_epochs, trainer.fit_loop.min_epochs = epochs, 0
    trainer.limit_train_batches = math.ceil(steps / epochs) * trainer.accumulate_grad_batches
    trainer.limit_val_batches = trainer.limit_val_batches and _ABRIDGED_VALIDATION_BATCHES
    trainer.val_check_interval, trainer.check_val_every_n_epoch = 1.0, 1


class _Lightning(Adapter):
    left_out = ("_metric_attributes", "_last_time_checked", "_last_val_time")
    saved_whole = ("_results", "_logged_metrics", "_progress_bar_metrics")
    always_saved = ("dirpath",)  # of ModelCheckpoint. A logger gives each process a new version.

    def __init__(self, library: Any, session: Session, trainer: Any, module: Any) -> None:
        self.model, self.trainer, self.loop = module, trainer, TrainerLoop(session, self)
        self.keeps_gradients = not module.automatic_optimization
        self._library = library
        self._opaque = tuple(f"{library.__name__}.{name}" for name in _OPAQUE)

    def start(self, fetcher: Any) -> None:
        trainer = self.trainer
        self.loaders = list(trainer.fit_loop._combined_loader.flattened)
        self.optimizers, self.prefetches = list(trainer.optimizers), fetcher.length is None
        self.roots = {
            "trainer": trainer,
            "strategy": trainer.strategy,
            "datamodule": trainer.datamodule,
            "optimizers": self.optimizers,
            # A callback may replace a scheduler in this list, which only the opaque strategy holds.
            "schedules": SimpleNamespace(configs=trainer.lr_scheduler_configs),
            "scaler": getattr(trainer.precision_plugin, "scaler", None),
        }
        steps = trainer.estimated_stepping_batches
        self.last_step = int(steps) if 0 < steps < math.inf else None
        self.loop.start(trainer.current_epoch, fetcher)
        for done, limit, unit in (
            (trainer.current_epoch, trainer.max_epochs, "epochs"),
            (trainer.global_step, trainer.max_steps, "steps"),
        ):
            self.loop.check_steps_are_left(done, math.inf if limit == -1 else limit, unit)

    def run_epoch(self, run: Callable[[Any], None], fetcher: Any) -> None:
        run(_Fetcher(self, fetcher))
        is_used_up = fetcher.done or self.trainer.fit_loop.epoch_loop._num_ready_batches_reached()
        if self.loop.stage == "running" and not is_used_up:  # as at `max_steps`
            self.loop.finish("running")

    def end_epoch(self, end: Callable[[], None]) -> None:
        if self.loop.stage != "over":
            end()

    def end_training(self, report: Callable[[], None], end: Callable[[], None]) -> None:
        """The state is kept before `on_train_end`, in which a callback may put in averaged weights."""
        report()
        self.loop.finish("over")
        end()

    @contextmanager
    def taking_over(self) -> Iterator[None]:
        savers = [vars(each) for each in self.trainer.checkpoint_callbacks]
        as_set_up = [{n: copy.copy(v) if type(v) is dict else v for n, v in each.items()} for each in savers]
        yield
        for attributes, own in zip(savers, as_set_up, strict=True):
            attributes.update(own)
        self.trainer.should_stop = False

    def global_step(self) -> int:
        return int(self.trainer.global_step)

    def batches(self) -> Iterator[Any]:
        return iter(self.trainer.fit_loop._data_fetcher)  # type: ignore[no-any-return]

    def other_data(self) -> list[Any]:
        validation = self.trainer.fit_loop.epoch_loop.val_loop._combined_loader
        return [] if validation is None else list(validation.flattened)

    def is_opaque(self, obj: object) -> bool:
        library, kind = self._library, type(obj)
        # Subclasses of these only show things too.
        shows = (library.loggers.Logger, library.callbacks.ProgressBar, library.strategies.Strategy)
        return kind.__module__.startswith(self._opaque) or issubclass(kind, shows)

    def has_private_state(self, obj: object) -> bool:
        library, metrics = self._library, sys.modules["torchmetrics"]  # Lightning imports it
        bases = (library.LightningModule, library.Callback, metrics.Metric, metrics.MetricCollection)
        is_own = type(obj).__module__.startswith(self._library.__name__)
        return is_own or issubclass(type(obj), bases)


class _Fetcher:
    """Takes the place of Lightning's data fetcher for one epoch, and shares its attributes."""

    __slots__ = ("__dict__", "_adapter", "_fetcher")

    def __init__(self, adapter: _Lightning, fetcher: Any) -> None:
        self._adapter, self._fetcher, self.__dict__ = adapter, fetcher, vars(fetcher)

    def __iter__(self) -> Iterator[Any]:
        if self._adapter.loop.has_started:
            self._adapter.loop.begin_epoch(self._adapter.trainer.current_epoch)
        else:
            iter(self._fetcher)
        return self

    def __next__(self) -> Any:
        if not self._adapter.loop.has_started:
            self._adapter.start(self._fetcher)
        if self._adapter.loop.stage != "running":
            raise StopIteration
        return self._adapter.loop.take(is_exhausted=self._fetcher.done)
