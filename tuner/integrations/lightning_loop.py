"""Gives a Lightning Trainer the trial's batches, and runs its `training_step` once for each shard."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from tuner.errors import TrainingError
from tuner.integrations import lightning_limits, lightning_logs, patching
from tuner.training import seeding, tensor_lists
from tuner.training.trainers.adapter import Adapter
from tuner.training.trainers.loop import TrainerLoop
from tuner.training.trainers.session import Session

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


def fit(
    library: Any, session: Session, trainer: Any, run: Callable[..., Any], module: Any, **options: Any
) -> Any:
    lightning_limits.check_trainer(library, session, trainer, module)
    if options.get("ckpt_path") and session.is_from_an_earlier_process(options["ckpt_path"]):
        options["ckpt_path"] = None
    if not session.job.leads:  # its loggers then do nothing
        library.utilities.rank_zero_only.rank = 1
    if session.job.abridged:
        _abridge(trainer, session.job.abridged)
    adapter = _Lightning(library, session, trainer, module)
    with adapter.loop.running(), adapter.attached():
        return run(module, **options)


def _abridge(trainer: Any, steps: int) -> None:
    epochs = trainer.max_epochs if 0 < (trainer.max_epochs or 0) < _ABRIDGED_EPOCHS else _ABRIDGED_EPOCHS
    trainer.fit_loop.max_epochs, trainer.fit_loop.min_epochs = epochs, 0
    trainer.limit_train_batches = math.ceil(steps / epochs) * trainer.accumulate_grad_batches
    trainer.limit_val_batches = trainer.limit_val_batches and _ABRIDGED_VALIDATION_BATCHES
    trainer.val_check_interval, trainer.check_val_every_n_epoch = 1.0, 1


class _Lightning(Adapter):
    left_out = ("_metric_attributes", "_last_time_checked", "_last_val_time")
    only_for_the_leader = ("_results", "_logged_metrics", "_progress_bar_metrics")
    always_saved = ("dirpath",)  # of ModelCheckpoint. A logger gives each process a new version.

    def __init__(self, library: Any, session: Session, trainer: Any, module: Any) -> None:
        self.model, self.loop = module, TrainerLoop(session, self)
        self.keeps_gradients = not module.automatic_optimization
        self._library, self._session, self._trainer, self._module = library, session, trainer, module
        self._opaque = tuple(f"{library.__name__}.{name}" for name in _OPAQUE)
        self._recorder = lightning_logs.Recorder(module)
        self._prepared: tuple[Any, Any] | None = None  # the Trainer's batch on its device, and its versions
        self._last_output: Any = None
        self._has_computed = False  # an optimizer such as LBFGS runs a batch several times
        self.done, self.fetched = False, 0  # Lightning uses these of its data fetcher

    def attached(self) -> ExitStack:
        stack, epochs = ExitStack(), self._trainer.fit_loop.epoch_loop
        run, reset = epochs.run, epochs.val_loop.reset
        stack.enter_context(patching.replaced(epochs, run=lambda fetcher: run(self)))
        stack.enter_context(patching.replaced(epochs.val_loop, reset=lambda: self._reset_validation(reset)))
        if self.loop.has_shards:
            stack.enter_context(patching.replaced(epochs.automatic_optimization, _training_step=self._train))
            to_device = self._trainer.strategy.batch_to_device
            noting = lambda *args, **options: self._note_prepared(to_device(*args, **options))  # noqa: E731
            stack.enter_context(patching.replaced(self._trainer.strategy, batch_to_device=noting))
        return stack

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> tuple[Any, int, int]:
        loop, trainer = self.loop, self._trainer
        if not loop.has_started:
            self._start()
        if not (shards := loop.fetch(trainer.current_epoch)):
            raise StopIteration
        [batch] = loop.batches
        self.done, self._prepared, self._has_computed = batch.ends_epoch, None, False
        if loop.has_shards:
            loop.seed("transfer", batch.position.step, len(batch.sizes) - 1)
        return shards[0], loop.progress.batches_in_epoch - 1, 0

    def teardown(self) -> None:
        """Lightning calls this of its data fetcher."""

    def global_step(self) -> int:
        return int(self._trainer.global_step)

    def is_opaque(self, obj: object) -> bool:
        library, kind = self._library, type(obj)
        # Subclasses of these only show things too.
        shows = (library.loggers.Logger, library.callbacks.ProgressBar, library.strategies.Strategy)
        return kind.__module__.startswith(self._opaque) or issubclass(kind, shows)

    def has_private_state(self, obj: object) -> bool:
        bases = (self._library.LightningModule, self._library.Callback)
        is_own = type(obj).__module__.startswith(self._library.__name__)
        return is_own or issubclass(type(obj), bases) or lightning_logs.is_metric(obj)

    def is_replayed(self, obj: object) -> bool:
        return lightning_logs.is_metric(obj)

    def run_shard(self, shard: Any, batch: int, number: int, sizes: list[int], context: Any) -> Any:
        trainer, module, (arguments, scale) = self._trainer, self._module, context
        if number == len(sizes) - 1:
            assert self._prepared is not None
            shard = self._prepared[0]
        else:
            self.loop.seed("transfer", batch, number)
            shard = module._on_before_batch_transfer(trainer.precision_plugin.convert_input(shard), 0)
            with patching.replaced(module, _current_fx_name="batch_to_device"):
                shard = module._apply_batch_transfer_handler(shard, trainer.strategy.root_device, 0)
            self.loop.seed("shard", batch, number)
        with self._recorder.recording() as calls, torch.enable_grad():
            with patching.replaced(module, _current_fx_name="training_step"):
                output = self._last_output = trainer.strategy.training_step(shard, *arguments)
            loss = output.get("loss") if isinstance(output, Mapping) else output
            if not isinstance(loss, Tensor):
                return None, calls
            loss = loss.float() if loss.element_size() < 4 else loss
            module.backward(loss * (scale * sizes[number] / sum(sizes)))
        return loss.detach(), calls

    def _start(self) -> None:
        trainer, fit_loop = self._trainer, self._trainer.fit_loop
        loaders = fit_loop._combined_loader.flattened
        if len(loaders) > 1 or not isinstance(trainer.train_dataloader, DataLoader):
            self._session.refuse("training data that is not one DataLoader")
        fit_loop._data_fetcher.teardown()  # it has started the loader's processes
        fit_loop._data_fetcher = self
        self.loader, self.optimizers = loaders[0], list(trainer.optimizers)
        self.roots = {
            "trainer": trainer,
            "strategy": trainer.strategy,
            "datamodule": trainer.datamodule,
            "optimizers": self.optimizers,
            # A callback may replace a scheduler in this list, which only the opaque strategy holds.
            "schedules": SimpleNamespace(configs=trainer.lr_scheduler_configs),
            "scaler": getattr(trainer.precision_plugin, "scaler", None),
        }
        if math.isfinite(trainer.num_training_batches):
            self.epoch_batches = trainer.num_training_batches
        elif isinstance(trainer.limit_train_batches, int):
            self.epoch_batches = trainer.limit_train_batches
        steps = trainer.estimated_stepping_batches
        self.last_step = int(steps) if 0 < steps < math.inf else None
        self._recorder.watch(list(self._module.modules()))
        self.loop.start(trainer.current_epoch)

    def _reset_validation(self, reset: Callable[[], None]) -> None:
        """No loader may carry random state from one validation to the next."""
        for loader in self._trainer.fit_loop.epoch_loop.val_loop._combined_loader.flattened:
            if isinstance(loader, DataLoader):
                vars(loader)["persistent_workers"] = False
                if loader.generator:
                    vars(loader)["generator"] = seeded = torch.Generator()
                    seeded.manual_seed(seeding.derive("validation", self.global_step()))
                    if getattr(loader.sampler, "generator", None):
                        vars(loader.sampler)["generator"] = seeded
        reset()

    def _note_prepared(self, batch: Any) -> Any:
        if self._trainer.training:
            self._prepared = batch, _versions(batch)
        return batch

    def _train(self, arguments: dict[str, Any]) -> Any:
        """Takes the place of one `training_step`. Its loss adds the batch's gradients in `backward`."""
        trainer, loop, (shard, *rest) = self._trainer, self.loop, arguments.values()
        assert self._prepared is not None
        if _versions(shard) != self._prepared[1] and not self._has_computed:
            raise TrainingError(
                "a hook has changed the batch before `training_step`, and hooks see only one of its shards. "
                "Change it in `on_after_batch_transfer` or `training_step`, or set `shards: 1`"
            )
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        scale = scaler.get_scale() if scaler else 1.0
        results, gradients = loop.compute(0, (rest, scale))
        self._has_computed = True
        sizes, output = loop.batches[0].sizes, self._last_output
        self._recorder.replay([calls for _, calls in results], sizes)
        if losses := [
            (loss, size) for (loss, _), size in zip(results, sizes, strict=True) if loss is not None
        ]:

            def add_gradients(factor: Tensor) -> None:
                values, factor_ = list(gradients.values()), float(factor) / scale
                scaled = values if factor_ == 1 else tensor_lists.multiply(values, factor_)
                loop.weights.add_gradients(dict(zip(gradients, scaled, strict=True)))
                gradients.clear()

            loss = lightning_logs.weighted_mean(*zip(*losses, strict=True)).detach().requires_grad_()
            loss.register_hook(add_gradients)
            output = {**output, "loss": loss} if isinstance(output, Mapping) else loss
        self._last_output = None
        kind = trainer.fit_loop.epoch_loop.automatic_optimization.output_result_cls
        return kind.from_training_step_output(output, trainer.accumulate_grad_batches)


def _versions(batch: Any) -> Any:
    if isinstance(batch, Tensor):
        return id(batch), batch._version
    items = batch.values() if isinstance(batch, Mapping) else batch if isinstance(batch, list | tuple) else ()
    return [_versions(item) for item in items]
