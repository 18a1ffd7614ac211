"""The plain values that a trial tracks: guarded inside the shard loop, and restored in place."""

import pickle
import random
from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tuner.errors import TrainingError

_ENDS_WATCHED = 16


class TrackedState:
    """What `trial.track` returns. Its attributes survive pauses and reach every new worker."""

    # Present for type checkers, which would otherwise refuse attributes that they cannot see.
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"nothing is tracked as {name!r}: add it to trial.track({name}=...)")

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)[name] = value

    def __repr__(self) -> str:
        return f"TrackedState({', '.join(vars(self))})"


def signature(value: Any) -> Any:
    """Something cheap that changes when the value does. Of a long list it sees the length and the ends."""
    if value is None or isinstance(value, int | float | str | bytes):
        return repr(value)
    if isinstance(value, Tensor):
        return id(value), 0 if value.is_inference() else value._version
    if isinstance(value, dict):
        return signature(list(value)), signature(list(value.values()))
    if isinstance(value, list | tuple | deque):
        items = list(value)
        if len(items) > 2 * _ENDS_WATCHED:
            items = items[:_ENDS_WATCHED] + items[-_ENDS_WATCHED:]
        return len(value), [signature(item) for item in items]
    if isinstance(value, torch.Generator):
        return value.get_state().numpy().tobytes()
    try:
        return pickle.dumps(value)
    except Exception as error:
        raise TrainingError(f"a tracked {type(value).__name__} cannot be saved: {error}") from None


def restore_into(target: Any, saved: Any) -> Any:
    """Give `target` the saved contents, since the user's own variables may point at it too.

    Returns the object that now holds them: `saved` itself, if `target` cannot be changed.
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
