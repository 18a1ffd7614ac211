"""Restores another trial's state under new hyperparameters, for forks and population-based training.

Loading the source trial's optimizer or scheduler would bring its learning rate back. So this module compares
the state of the source and target trials as it was before their first step. Each setting that differs
there comes from a changed hyperparameter, and is updated in the restored state.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from tuner.errors import TrainingError

Path = tuple[Any, ...]
Settings = dict[Path, Any]


def scalar_settings(value: Any, path: Path = ()) -> Settings:
    """Return every number, string, boolean and None in nested state, keyed by its path."""
    return dict(_leaves(value, path))


def differing(source: Settings, target: Settings) -> set[Path]:
    return {path for path in source.keys() & target.keys() if source[path] != target[path]}


def adapt_state(
    state: Mapping[Any, Any], source_initial: Settings, target_initial: Settings
) -> dict[Any, Any]:
    """Update the source trial's `state` wherever the two trials' initial settings differ, and return it."""
    current = scalar_settings(state)
    changed = differing(source_initial, target_initial) & current.keys()
    new = {path: _adapt_value(current[path], source_initial[path], target_initial[path]) for path in changed}
    for path in changed:
        # With a warm-up that starts from 0, both trials start at `lr` 0, and only `initial_lr` shows the
        # change.
        rate = (*path[:-1], "lr")
        if path[-1] == "initial_lr" and rate in current and rate not in changed and source_initial[path]:
            new[rate] = current[rate] * (target_initial[path] / source_initial[path])
    result: dict[Any, Any] = _replace_leaves(state, new, ())
    return result


def loss_weights(modules: Mapping[str, nn.Module]) -> dict[tuple[str, str], Tensor]:
    """Return the buffers of torch's loss functions, such as `pos_weight`, by module and state dict key."""
    return {
        (name, key): buffer
        for name, module in modules.items()
        for path, layer in module.named_modules()
        if type(layer).__module__ == nn.CrossEntropyLoss.__module__
        for key, buffer in layer.named_buffers(path)
    }


def nothing_left(done: int, limit: int, unit: str) -> TrainingError:
    return TrainingError(
        f"the fork has nothing left to train: the trial had done {done} {unit}, and the loop is given "
        f"{limit}. Raise the parameter that sets this"
    )


def _adapt_value(current: Any, source_initial: Any, target_initial: Any) -> Any:
    """Return the new value of one setting.

    If training has changed the setting, as a scheduler changes a learning rate, the setting keeps its ratio
    to its initial value. An entry that restoring has left alone is still the target's own object.
    """
    if current is target_initial or current == source_initial:
        return target_initial
    is_scalable = isinstance(current, float) and all(
        isinstance(each, int | float) and math.isfinite(each) for each in (source_initial, target_initial)
    )
    return current * (target_initial / source_initial) if is_scalable and source_initial else current


def _leaves(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, (*path, key))
    elif isinstance(value, Tensor):
        if value.dim() == 0 and value.is_floating_point():
            yield path, value.item()
    elif value is None or isinstance(value, int | float | str):
        yield path, value


def _replace_leaves(value: Any, new: Settings, path: Path) -> Any:
    if path in new and isinstance(value, Tensor):
        value.data.fill_(new[path])
        return value
    if path in new:
        return new[path]
    if not any(other[: len(path)] == path for other in new):
        return value
    if isinstance(value, tuple):
        items = [_replace_leaves(item, new, (*path, index)) for index, item in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    # Update in place, which keeps the container's type, a state dict's metadata, and other references to it.
    for key in list(value) if isinstance(value, Mapping) else range(len(value)):
        value[key] = _replace_leaves(value[key], new, (*path, key))
    return value
