"""Restores what checkpoints of release 0.1.0 hold of tracked objects, apart from their state dicts."""

import io
import pickle
from collections.abc import Mapping
from functools import reduce
from typing import Any

from torch.optim import Optimizer

from tuner.training.state.tracking import Tracked, update_groups
from tuner.training.state.values import restore_into


def restore(tracked: Tracked, saved: Mapping[tuple[str, str], tuple[bytes, bool]]) -> None:
    """A key is an object's path and an attribute's name. The flag says if it is still the same object."""

    def find(name: int | str) -> Any:
        if isinstance(name, int):
            return tracked.parameters()[name]
        return reduce(getattr, name.split("."), tracked.state)

    for (path, name), (pickled, is_same_object) in saved.items():
        unpickler = pickle.Unpickler(io.BytesIO(pickled))
        unpickler.persistent_load = find  # type: ignore[method-assign]
        value, own = unpickler.load(), vars(owner := find(path))
        if isinstance(owner, Optimizer) and name == "param_groups":
            update_groups(own[name], value)
        else:
            own[name] = restore_into(own[name], value) if is_same_object and name in own else value
