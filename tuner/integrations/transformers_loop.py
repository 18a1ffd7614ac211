"""Lets the trial save a Hugging Face Trainer between the steps of its `train`, and restore it."""

import math
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tuner.integrations import patching
from tuner.training.trainers.adapter import Adapter
from tuner.training.trainers.loop import TrainerLoop
from tuner.training.trainers.session import Session

OLDEST, NEWEST = "5.3", "5.27"

_ABRIDGED_EPOCHS = 3
_SAMPLED_ROWS = 32
# Each process has its own objects of the classes in these modules, and of these classes.
_OPAQUE_MODULES = ("accelerate.", "datasets.", "tokenizers", "transformers.integrations.integration_utils")
_OPAQUE_CLASSES = {
    "ProgressCallback",
    "NotebookProgressCallback",
    "TrainerMemoryTracker",
    "PreTrainedTokenizerBase",
}


def train(
    library: Any,
    session: Session,
    trainer: Any,
    run: Callable[..., Any],
    resume_from_checkpoint: Any = None,
    *args: Any,
    **options: Any,
) -> Any:
    arguments = trainer.args
    if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled:
        session.refuse_devices("DeepSpeed" if trainer.is_deepspeed_enabled else "FSDP")
    if arguments.world_size > 1 or arguments.n_gpu > 1 or trainer.is_model_parallel:
        session.refuse_devices("several devices")
    methods: dict[str, Any] = {}
    if session.job.abridged and patching.is_within(library.__version__, OLDEST, NEWEST):
        methods["set_initial_training_values"] = _short_epochs(trainer, session.job.abridged)
    if not session.begin(trainer, _obstacle(library, trainer)):
        session.track(trainer.model)
        with patching.replaced(trainer, **methods):
            output = run(resume_from_checkpoint, *args, **options)
        session.track(trainer.model)  # `model_init` makes a new one
        return output
    checkpoint = arguments.output_dir if resume_from_checkpoint is True else resume_from_checkpoint
    if checkpoint and session.is_from_an_earlier_process(checkpoint):
        resume_from_checkpoint = None
    adapter = _Transformers(library, session, trainer)
    with adapter.loop.running(), patching.replaced(trainer, _run_epoch=adapter.run_epoch, **methods):
        return run(resume_from_checkpoint, *args, **options)


def _obstacle(library: Any, trainer: Any) -> str | None:
    """Return why the Trainer cannot be saved, if its settings show that."""
    if not patching.is_within(version := library.__version__, OLDEST, NEWEST):
        return f"transformers {version} is not among the tested versions, {OLDEST} to {NEWEST}"
    if trainer.args.auto_find_batch_size:
        return "it has `auto_find_batch_size`"
    optimizer = str(getattr(trainer.args.optim, "value", trainer.args.optim))
    if "lomo" in optimizer or "layerwise" in optimizer:
        return f"the optimizer {optimizer} steps during the backward pass"
    names = ("_inner_training_loop", "_run_epoch")
    own = (name for name in names if getattr(type(trainer), name) is not getattr(library.Trainer, name))
    return next((f"it has its own `{name}`" for name in own), None)


def _short_epochs(trainer: Any, steps: int) -> Callable[[Any, Any], Any]:
    plan, per_epoch = trainer.set_initial_training_values, math.ceil(steps / _ABRIDGED_EPOCHS)

    def plan_short_epochs(arguments: Any, loader: Any) -> Any:
        batches = min(per_epoch * arguments.gradient_accumulation_steps, plan(arguments, loader)[5])
        arguments.max_steps, arguments.num_train_epochs = -1, _ABRIDGED_EPOCHS
        for name in ("logging_steps", "eval_steps", "save_steps"):
            setattr(arguments, name, per_epoch)
        return plan(arguments, range(batches))

    return plan_short_epochs


class _Transformers(Adapter):
    left_out = ("model_preparation_time", "ignore_data_skip", "get_resumed_dataloader", "_load_rng_state")
    prefetches = True

    def __init__(self, library: Any, session: Session, trainer: Any) -> None:
        self.loop = TrainerLoop(session, self)
        self._library, self._session, self._trainer = library, session, trainer
        self._run_epoch = trainer._run_epoch
        self._skipped_epochs = 0
        self._is_left_alone = False

    def run_epoch(self, **options: Any) -> None:
        """The Trainer counts its epochs from the first, though the trial may have resumed in a later one."""
        trainer, batches, is_resumed = self._trainer, 0, False
        if (
            not self.loop.has_started
            and options["steps_trained_in_current_epoch"]
            and not self._is_left_alone
        ):
            self._is_left_alone = True
            self._session.go_without_checkpoints("it resumes by itself in the middle of an epoch")
        if self._is_left_alone:
            self._run_epoch(**options)
            return
        if not self.loop.has_started:
            first_step = self.global_step()
            epoch, batches = self._start(options["epoch"], options["train_dataloader"])
            self._skipped_epochs, is_resumed = epoch - options["epoch"], self.global_step() != first_step
            state = trainer.state
            self.loop.check_steps_are_left(
                epoch + (self.loop.stage == "over"), state.num_train_epochs, "epochs"
            )
            self.loop.check_steps_are_left(state.global_step, state.max_steps, "steps")
        epoch = options["epoch"] = options["epoch"] + self._skipped_epochs
        if not is_resumed:
            self._run_epoch(**options | {"train_dataloader": _Epoch(self.loop, self._loader, epoch)})
        elif self.loop.stage == "running":
            self._finish_epoch(batches, options)
        if epoch + 1 >= trainer.state.num_train_epochs:
            trainer.control.should_training_stop = True
        if trainer.control.should_training_stop:
            self.loop.finish("running" if self._has_batches_left() else "over")

    @contextmanager
    def taking_over(self) -> Iterator[None]:
        yield
        state = self._trainer.state
        state.best_metric = state.best_global_step = state.best_model_checkpoint = None
        self._trainer.control.should_training_stop = False

    def global_step(self) -> int:
        return int(self._trainer.state.global_step)

    def batches(self) -> Iterator[Any]:
        return iter(self._loader)  # type: ignore[no-any-return]

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self._loader, "set_epoch"):
            self._loader.set_epoch(epoch)

    def other_data(self) -> list[Any]:
        """Return the functions of `with_transform`."""
        sets = (self._trainer.train_dataset, self._trainer.eval_dataset)
        return [getattr(each, "_format_kwargs", None) for each in sets]

    def is_opaque(self, obj: object) -> bool:
        kind = type(obj)
        return kind.__module__.startswith(_OPAQUE_MODULES) or any(
            base.__name__ in _OPAQUE_CLASSES for base in kind.__mro__
        )

    def has_private_state(self, obj: object) -> bool:
        return issubclass(type(obj), (self._library.Trainer, self._library.TrainerCallback))

    def fingerprint(self) -> dict[str, int]:
        """Only numbers count. A text may be a path in this process's own folder."""
        library, data = sys.modules.get("datasets"), self.loaders[0].dataset
        if not (library and isinstance(data, library.Dataset)):
            return {}
        rows = data.with_format("arrow")[list(range(0, len(data), len(data) // _SAMPLED_ROWS + 1))]
        numbers = (each.name for each in rows.schema if not re.search("string|binary|struct", str(each.type)))
        return {f"column {name!r}": zlib.crc32(repr(rows[name].to_pylist()).encode()) for name in numbers}

    def _start(self, epoch: int, loader: Any) -> tuple[int, int]:
        trainer = self._trainer
        self.model, self._loader = trainer.model, loader
        self.loaders = [getattr(loader, "base_dataloader", loader)]
        self.optimizers = [getattr(trainer.optimizer, "optimizer", trainer.optimizer)]
        self.roots = {"trainer": trainer, "optimizers": self.optimizers, "scaler": trainer.accelerator.scaler}
        self.last_step = trainer.state.max_steps - trainer.state.global_step
        return self.loop.start(epoch)

    def _has_batches_left(self) -> bool:
        if self.loop.stage != "running" or getattr(self._loader, "end_of_dataloader", False):
            return False
        return not (
            self._library.trainer_utils.has_length(self._loader) and self.loop.batches >= len(self._loader)
        )

    def _finish_epoch(self, batches: int, options: dict[str, Any]) -> None:
        """The Trainer is told that it resumes, but its iterator and the generators are restored already."""
        trainer, rest = self._trainer, _Batches(self.loop, self._loader)
        options |= {"epochs_trained": options["epoch"], "steps_trained_in_current_epoch": batches}
        with (
            patching.replaced(trainer.args, ignore_data_skip=False),
            patching.replaced(
                trainer, get_resumed_dataloader=lambda *_: rest, _load_rng_state=lambda _: None
            ),
            patching.replaced(sys.modules["transformers.trainer"], skip_first_batches=lambda *_: rest),
        ):
            self._run_epoch(**options | {"train_dataloader": rest, "resume_from_checkpoint": ""})


class _Batches:
    """The rest of an epoch."""

    def __init__(self, loop: TrainerLoop, loader: Any) -> None:
        self._loop, self._loader = loop, loader

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return self._loop.take(is_exhausted=getattr(self._loader, "end_of_dataloader", False))


class _Epoch:
    """Takes the place of the Trainer's loader for one epoch."""

    def __init__(self, loop: TrainerLoop, loader: Any, epoch: int) -> None:
        self._loop, self._loader, self._epoch = loop, loader, epoch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __iter__(self) -> Iterator[Any]:
        self._loop.begin_epoch(self._epoch)
        return _Batches(self._loop, self._loader)
