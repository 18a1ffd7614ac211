"""Reports what a Hugging Face Trainer logs, and hands its `train` to the trial if that is elastic."""

import functools
import sys
from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any

from tuner.integrations import patching
from tuner.reporting import reports
from tuner.runtime import trainers

_NO_EVALUATION = "The Trainer did not evaluate: give it an `eval_dataset`, and set `eval_strategy`"


def connect(module: Any) -> None:
    """`module` is `transformers.trainer`."""
    patching.around(module.Trainer, "log", _log)
    patching.around(module.Trainer, "predict", _predict)
    patching.around(module.Trainer, "train", _train)
    patching.around(module.Trainer, "_load_best_model", _load_best_model)
    patching.around(module.Trainer, "_get_output_dir", _own_output_folder)
    patching.around(module.TrainingArguments, "__post_init__", _check_arguments)


def _check_arguments(finish: Callable[[Any], None], arguments: Any) -> None:
    """The library's own error for these would only name a missing package or launcher."""
    if (session := trainers.session) and session.is_automatic and session.awaits_trainer:
        for name in (name for name in ("deepspeed", "fsdp") if getattr(arguments, name, None)):
            session.refuse_devices(f"`{name}`")
    finish(arguments)


def _train(train: Callable[..., Any], trainer: Any, *args: Any, **options: Any) -> Any:
    reports.send("claim", ["epoch"], None if _evaluates(trainer) else _NO_EVALUATION)
    if session := trainers.session:
        from tuner.integrations import transformers_loop

        library, run = sys.modules["transformers"], functools.partial(train, trainer)
        return transformers_loop.train(library, session, trainer, run, *args, **options)
    return train(trainer, *args, **options)


def _load_best_model(load: Callable[[Any], None], trainer: Any) -> None:
    """The trial counts by the model that it ends with. W&B's callback logs `eval_loss` as `eval/loss`."""
    load(trainer)
    step = str(trainer.state.best_model_checkpoint).rpartition("-")[2]
    metrics: dict[str, Any] = {}
    for entry in (entry for entry in trainer.state.log_history if str(entry.get("step")) == step):
        for name in (name for name in entry if name.startswith("eval_")):
            metrics |= {name: entry[name], name.replace("_", "/", 1): entry[name]}
    if trainer.is_world_process_zero():
        reports.send("model_loaded", reports.numbers_in(metrics))


def _own_output_folder(find: Callable[..., str], trainer: Any, *args: Any, **options: Any) -> str:
    """Trials that shared their checkpoints would load one another's best model."""
    return trainers.own_part_of(find(trainer, *args, **options))


def _log(log: Callable[..., None], trainer: Any, logs: dict[str, Any], *args: Any, **options: Any) -> None:
    """The latest training loss waits for the next evaluation's report, if there are evaluations."""
    metrics, state = reports.numbers_in(logs), trainer.state
    is_due = not (_is_of_training(logs) and _evaluates(trainer))
    if trainer.is_world_process_zero():
        reports.send("claim", list(metrics))
        waiting = takewhile(_is_of_training, reversed(state.log_history)) if _evaluates(trainer) else ()
        for entry in waiting if is_due else ():
            metrics = reports.numbers_in({name: entry[name] for name in entry.keys() - {"step"}}) | metrics
    log(trainer, logs, *args, **options)
    if is_due and trainer.is_world_process_zero():
        reports.send("trainer", metrics | reports.numbers_in(logs), state.global_step)


def _predict(predict: Callable[..., Any], trainer: Any, *args: Any, **options: Any) -> Any:
    output = predict(trainer, *args, **options)
    if trainer.is_world_process_zero():
        reports.send("trainer", reports.numbers_in(output.metrics or {}), trainer.state.global_step)
    return output


def _is_of_training(logs: Mapping[str, Any]) -> bool:
    """An evaluation and the summary at the end both have a time."""
    return (
        not any(name.endswith("_runtime") and name != "train_runtime" for name in logs)
        and "train_loss" not in logs
    )


def _evaluates(trainer: Any) -> bool:
    return bool(getattr(trainer.args, "eval_strategy", "no") != "no")
