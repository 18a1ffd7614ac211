"""Tracked values that have no `state_dict`: detects changes to them, and restores them in place."""

import pickle
import random
from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tuner.errors import TrainingError

_ITEMS_AT_EACH_END = 16


class TrackedState:
    """The object that `trial.track` returns. It has one attribute for each tracked name.

    The attributes are saved in checkpoints and sent to workers that join the trial. Read and assign
    immutable values, such as numbers, through this object: a local variable is kept, but not under its name.

    Assign attributes only outside `step.shards()`. Do not replace an object that has a `state_dict`, such
    as the model; call its `load_state_dict`. Either mistake fails the trial with a `TrainingError`.

    Raises:
        AttributeError: On reading a name that is not tracked.

    Example:
        >>> import tuner
        >>> from torch.utils.data import DataLoader
        >>> def train(trial):
        ...     state = trial.track(samples=0)
        ...     for step in trial.steps(DataLoader(range(10), batch_size=4), epochs=1):
        ...         state.samples += step.batch_size
        ...     trial.report(samples=state.samples)
        >>> tuner.run_local(train, {}).reports
        [{'samples': 10}]
    """

    # These two methods tell type checkers that any attribute may exist.
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"nothing is tracked as {name!r}: add it to trial.track({name}=...)")

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)[name] = value

    def __repr__(self) -> str:
        return f"TrackedState({', '.join(vars(self))})"


def signature(value: Any) -> Any:
    """Return a cheap fingerprint that changes when `value` changes.

    For a long sequence, the fingerprint covers only the length and the items at both ends.
    """
    if value is None or isinstance(value, int | float | str | bytes):
        return repr(value)
    if isinstance(value, Tensor):
        return id(value), 0 if value.is_inference() else value._version
    if isinstance(value, dict):
        return signature(list(value)), signature(list(value.values()))
    if isinstance(value, list | tuple | deque):
        items = list(value)
        if len(items) > 2 * _ITEMS_AT_EACH_END:
            items = items[:_ITEMS_AT_EACH_END] + items[-_ITEMS_AT_EACH_END:]
        return len(value), [signature(item) for item in items]
    if isinstance(value, torch.Generator):
        return value.get_state().numpy().tobytes()
    try:
        return pickle.dumps(value)
    except Exception as error:
        raise TrainingError(f"a tracked {type(value).__name__} cannot be saved: {error}") from None


def restore_into(target: Any, saved: Any) -> Any:
    """Copy `saved` into `target` in place, because the user's variables may also refer to `target`.

    Returns `target`, or `saved` if `target` cannot be changed in place.
    """
    if isinstance(target, Tensor):
        target.data = saved.detach().to(target.device, copy=True)
    elif isinstance(target, np.ndarray) and target.shape == saved.shape:
        target[...] = saved
    elif isinstance(target, list | deque):
        target.clear()
        target.extend(saved)
    elif isinstance(target, dict | set):
        target.clear()
        target.update(saved)
    elif isinstance(target, torch.Generator | np.random.RandomState):
        target.set_state(saved.get_state())
    elif isinstance(target, random.Random):
        target.setstate(saved.getstate())
    elif isinstance(target, np.random.Generator):
        target.bit_generator.state = saved.bit_generator.state
    elif hasattr(target, "__dict__") and target is not saved:
        vars(target).clear()
        vars(target).update(vars(saved))
    else:
        return saved
    return target
