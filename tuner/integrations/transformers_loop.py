"""Gives a Hugging Face Trainer the trial's batches, and runs its `training_step` once for each shard."""

import math
import re
import sys
import zlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from tuner.integrations import patching
from tuner.training import tensor_lists
from tuner.training.trainers.adapter import Adapter
from tuner.training.trainers.loop import TrainerLoop
from tuner.training.trainers.session import Session

OLDEST, NEWEST = "5.3", "5.27"

_ABRIDGED_EPOCHS = 3
_SAMPLED_ROWS = 32
_IGNORED_LABEL = -100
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
    _check(library, session, trainer)
    checkpoint = trainer.args.output_dir if resume_from_checkpoint is True else resume_from_checkpoint
    if checkpoint and session.is_from_an_earlier_process(checkpoint):
        resume_from_checkpoint = None
    adapter = _Transformers(library, session, trainer)
    if not session.job.leads:  # it must start no logger. The user's callbacks keep their places.
        callbacks = trainer.callback_handler.callbacks
        callbacks[:] = [library.TrainerCallback() if adapter.is_opaque(each) else each for each in callbacks]
    with adapter.loop.running(), adapter.attached():
        return run(resume_from_checkpoint, *args, **options)


def _check(library: Any, session: Session, trainer: Any) -> None:
    arguments, one_device = trainer.args, "Ask for one device: the trial's workers share each batch."
    if not patching.is_within(version := library.__version__, OLDEST, NEWEST):
        session.refuse(f"transformers {version}", f"Versions {OLDEST} to {NEWEST} are tested.")
    if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled:
        session.refuse("DeepSpeed" if trainer.is_deepspeed_enabled else "FSDP", one_device)
    if arguments.world_size > 1 or arguments.n_gpu > 1 or trainer.is_model_parallel:
        session.refuse("several devices", one_device)
    if arguments.auto_find_batch_size:
        session.refuse("`auto_find_batch_size`", "More `shards` make a batch need less memory.")
    if getattr(trainer.data_collator, "seed", None) is not None:
        session.refuse("a collator that has a `seed`", "Remove that: the trial seeds each shard's collator.")
    optimizer = str(getattr(arguments.optim, "value", arguments.optim))
    if "lomo" in optimizer or "layerwise" in optimizer:
        session.refuse(f"the optimizer {optimizer}, which steps during the backward pass,")
    for name in ("_inner_training_loop", "_run_epoch"):
        if getattr(type(trainer), name) is not getattr(library.Trainer, name):
            session.refuse(f"its own `{name}`")


class _Transformers(Adapter):
    measures_shards = True
    left_out = ("model_preparation_time",)

    def __init__(self, library: Any, session: Session, trainer: Any) -> None:
        self.loop = TrainerLoop(session, self)
        self._library, self._session, self._trainer = library, session, trainer
        self._run_epoch, self._get_batch_samples = trainer._run_epoch, trainer.get_batch_samples
        self._training_step = trainer.training_step
        self._epoch = self._skipped_epochs = self._next_batch = 0

    def attached(self) -> ExitStack:
        stack, trainer = ExitStack(), self._trainer
        methods: dict[str, Any] = {
            "_run_epoch": self._epoch_from_position,
            "get_batch_samples": self._batches,
        }
        methods |= {"training_step": self._train} if self.loop.has_shards else {}
        methods |= self._abridged(self._session.job.abridged) if self._session.job.abridged else {}
        stack.enter_context(patching.replaced(trainer, _load_rng_state=lambda checkpoint: None, **methods))
        return stack

    def global_step(self) -> int:
        return int(self._trainer.state.global_step)

    def is_opaque(self, obj: object) -> bool:
        kind = type(obj)
        return kind.__module__.startswith(_OPAQUE_MODULES) or any(
            base.__name__ in _OPAQUE_CLASSES for base in kind.__mro__
        )

    def has_private_state(self, obj: object) -> bool:
        return issubclass(type(obj), (self._library.Trainer, self._library.TrainerCallback))

    def fingerprint(self) -> dict[str, int]:
        """Only numbers count. A text may be a path in this process's own folder."""
        library, data = sys.modules.get("datasets"), self.loader.dataset
        if not (library and isinstance(data, library.Dataset)):
            return {}
        rows = data.with_format("arrow")[list(range(0, len(data), len(data) // _SAMPLED_ROWS + 1))]
        numbers = (each.name for each in rows.schema if not re.search("string|binary|struct", str(each.type)))
        return {f"column {name!r}": zlib.crc32(repr(rows[name].to_pylist()).encode()) for name in numbers}

    def measure(self, shard: Any) -> tuple[float | None, float | None]:
        """Return the Trainer's count of the shard's labels, and the count by which its loss is weighted."""
        items = self._get_batch_samples(iter([shard]), 1, self._trainer.args.device)[1]
        labels = shard.get("labels") if isinstance(shard, Mapping) else None
        if items is not None:
            return float(items), float(items)
        is_per_token = isinstance(labels, Tensor) and labels.dim() > 1 and not labels.is_floating_point()
        return None, float(labels.ne(_IGNORED_LABEL).sum()) if is_per_token else None  # type: ignore[union-attr]

    def run_shard(self, shard: Any, batch: int, number: int, sizes: list[int], context: Any) -> Any:
        """A loss may be a mean, or a sum that is divided by `num_items_in_batch`. Multiplying both that count
        and the loss by the shard's share gives the right gradient for either kind.
        """
        trainer, (shares, items) = self._trainer, context
        share, extras = shares[number], (0.0, 0)
        if number < len(sizes) - 1:  # the Trainer counts these for the last shard
            seen = trainer.state.num_input_tokens_seen
            trainer._track_num_input_tokens(shard)
            extras = float(trainer.floating_point_ops(shard)), trainer.state.num_input_tokens_seen - seen
        if not share:
            return None, extras
        backward, calls = trainer.accelerator.backward, []

        def scaled_backward(loss: Tensor, **options: Any) -> None:
            calls.append(loss)
            backward((loss.float() if loss.element_size() < 4 else loss) * share, **options)

        count = None if items is None else torch.tensor(items * share, device=trainer.args.device)
        with patching.replaced(trainer.accelerator, backward=scaled_backward):
            loss = self._training_step(self._wrapped_model, shard, count)
        if not calls:  # a subclass has called `loss.backward()`
            gradients = self.loop.weights.take_gradients()
            scaled = tensor_lists.multiply(list(gradients.values()), share)
            self.loop.weights.add_gradients(dict(zip(gradients, scaled, strict=True)))
        return loss.detach() * share, extras

    def _epoch_from_position(self, **options: Any) -> None:
        """The Trainer counts its epochs from the first, though the trial may have resumed in a later one."""
        trainer, loop = self._trainer, self.loop
        if not loop.has_started:
            self._start(options)
        self._epoch = options["epoch"] = options["epoch"] + self._skipped_epochs
        done = loop.progress.batches_in_epoch if loop.progress.epoch == self._epoch else 0
        options |= {"epochs_trained": self._epoch, "steps_trained_in_current_epoch": done}
        with patching.replaced(trainer.args, ignore_data_skip=False, dataloader_persistent_workers=False):
            self._run_epoch(**options | {"resume_from_checkpoint": "" if done else None})
        if self._epoch + 1 >= trainer.state.num_train_epochs:
            trainer.control.should_training_stop = True

    def _start(self, options: Mapping[str, Any]) -> None:
        trainer, loader = self._trainer, options["train_dataloader"]
        if options["steps_trained_in_current_epoch"]:
            self._session.refuse("a `resume_from_checkpoint` from the middle of an epoch")
        self.model, self._wrapped_model = trainer.model, options["model"]
        self.loader = getattr(loader, "base_dataloader", loader)
        self.optimizers = [getattr(trainer.optimizer, "optimizer", trainer.optimizer)]
        self.roots = {"trainer": trainer, "optimizers": self.optimizers, "scaler": trainer.accelerator.scaler}
        self.last_step = trainer.state.max_steps - trainer.state.global_step
        self.loop.start(options["epoch"])
        self._skipped_epochs = self.loop.progress.epoch - options["epoch"]

    def _batches(self, iterator: Any, count: int, device: torch.device) -> tuple[list[Any], Any]:
        shards, self._next_batch = self.loop.fetch(self._epoch, count), 0
        if not (self.loop.has_shards and shards):
            return self._get_batch_samples(iter(shards), count, device)  # type: ignore[no-any-return]
        counts = [items for of_batch in self.loop.measures for items, _ in of_batch]
        return shards, None if None in counts else math.fsum(counts)

    def _train(self, model: Any, shard: Any, items: float | None = None) -> Tensor:
        trainer, loop, index = self._trainer, self.loop, self._next_batch
        self._next_batch += 1
        weights = [weight for _, weight in loop.measures[index]]
        weights = weights if None not in weights and sum(weights) else loop.batches[index].sizes
        results, gradients = loop.compute(index, ([weight / sum(weights) for weight in weights], items))
        loop.weights.add_gradients(gradients)
        if scaler := trainer.accelerator.scaler:
            scaler.scale(torch.zeros((), device=trainer.args.device))  # it makes its state on first use
        trainer.current_flos += sum(operations for _, (operations, _) in results)
        trainer.state.num_input_tokens_seen += sum(tokens for _, (_, tokens) in results)
        return torch.stack([loss for loss, _ in results if loss is not None]).sum()

    def _abridged(self, steps: int) -> dict[str, Any]:
        trainer, arguments = self._trainer, self._trainer.args
        plan, per_epoch = trainer.set_initial_training_values, math.ceil(steps / _ABRIDGED_EPOCHS)

        def plan_short_epochs(_: Any, loader: Any) -> Any:
            batches = per_epoch * arguments.gradient_accumulation_steps
            self.epoch_batches = min(batches, plan(arguments, loader)[5])
            arguments.max_steps, arguments.num_train_epochs = -1, _ABRIDGED_EPOCHS
            for name in ("logging_steps", "eval_steps", "save_steps"):
                setattr(arguments, name, per_epoch)
            return plan(arguments, range(self.epoch_batches))

        return {"set_initial_training_values": plan_short_epochs}
