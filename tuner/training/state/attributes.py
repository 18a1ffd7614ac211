"""Saves and restores what tracked objects hold outside their state dicts, once it has changed.

Examples are the optimizer inside a SAM optimizer, a dropout rate that follows a schedule, and a counter in a
module.
"""

import io
import pickle
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader, Dataset

from tuner.training.state.tracking import Tracked, update_groups
from tuner.training.state.values import restore_into
from tuner.training.untracked import objects
from tuner.training.untracked.objects import is_a

Key = tuple[str, str]  # the path of an object, and the name of its attribute

_OPTIMIZER_STATE = ("state", "param_groups")


class KeptAttributes(Protocol):
    """`Attributes`, or what a Trainer has in its place."""

    def state_dict(self) -> Mapping[Any, Any]: ...

    def load_state_dict(self, state: Mapping[Any, Any]) -> None: ...


class Attributes:
    """Create it as the step loop begins, before any step or checkpoint has changed the objects."""

    def __init__(self, tracked: Tracked) -> None:
        self._tracked = tracked
        self._holders = dict(_holders(tracked))
        # Every process has its own of these, so a saved value refers to them by name.
        self._named: dict[Any, Any] = dict(enumerate(tracked.parameters())) | self._holders
        self._names = {id(obj): name for name, obj in self._named.items()}
        self._values = dict(self._attributes())
        self._initial = self._fingerprints(self._values)

    def holder_ids(self) -> set[int]:
        """Return the ids of the parameters, and of the objects whose attributes are kept."""
        return set(self._names)

    def ids(self) -> set[int]:
        """Return the ids of the objects whose changes are kept."""
        values = {id(value): value for value in self._values.values() if not is_a(value, objects.SCALARS)}
        parts = (part for value in values.values() for part in objects.walk("", value, self._names))
        kept = (obj for _, obj, in_data in parts if not in_data and not is_a(obj, objects.SCALARS))
        return {*self._names, *map(id, kept)}

    def unsaveable(self) -> Iterator[tuple[str, Any]]:
        """Yield the name and the value of each changed attribute that cannot be pickled."""
        for (path, name), value, pickled in self._changes():
            if pickled is None:
                yield f"{path}.{name}", value

    def state_dict(self) -> dict[Key, tuple[bytes, bool]]:
        """Return each changed attribute, and whether it is still the object that it was."""
        changes = self._changes()
        return {key: (saved, value is self._values.get(key)) for key, value, saved in changes if saved}

    def load_state_dict(self, state: Mapping[Key, tuple[bytes, bool]]) -> None:
        for (path, name), (pickled, is_same_object) in state.items():
            if (holder := self._holders.get(path)) is None:
                continue
            unpickler = pickle.Unpickler(io.BytesIO(pickled))
            unpickler.persistent_load = self._named.__getitem__  # type: ignore[method-assign]
            value, own = unpickler.load(), vars(holder)
            if is_a(holder, Optimizer) and name == "param_groups":
                update_groups(own[name], value)
            else:
                own[name] = restore_into(own[name], value) if is_same_object and name in own else value

    def _changes(self) -> Iterator[tuple[Key, Any, bytes | None]]:
        values = dict(self._attributes())
        now = self._fingerprints(values)
        changed = [key for key in values if key not in now or now[key] != self._initial.get(key)]
        saved = _addresses(self._tracked.state_dicts()) if changed else set()
        for key in changed:
            if not (tensors := _addresses(values[key])) or not tensors <= saved or key[1] == "param_groups":
                yield key, values[key], self._pickled(values[key])

    def _attributes(self) -> Iterator[tuple[Key, Any]]:
        for path, holder in self._holders.items():
            is_saved = self._tracked.has(holder) and type(holder).state_dict is Optimizer.state_dict
            left_out = _OPTIMIZER_STATE if is_saved else ()
            for name, value in objects.attributes(holder).items():
                if name not in left_out and not objects.is_output(value) and not _is_ours(value):
                    yield (path, name), value

    def _fingerprints(self, values: dict[Key, Any]) -> dict[Key, Any]:
        """An optimizer's state is left out, since it is large and changes in every step."""
        by_id: dict[int, Any] = {}  # many layers may share one configuration
        fingerprints = {}
        for (path, name), value in values.items():
            if name not in _OPTIMIZER_STATE or not is_a(self._holders[path], Optimizer):
                if id(value) not in by_id:
                    by_id[id(value)] = self._names.get(id(value)), objects.fingerprint(value, self._names)
                fingerprints[path, name] = by_id[id(value)]
        return fingerprints

    def _pickled(self, value: Any) -> bytes | None:
        pickler = pickle.Pickler(file := io.BytesIO())
        pickler.persistent_id = lambda obj: self._names.get(id(obj))  # type: ignore[method-assign]
        try:
            pickler.dump(value)
        except Exception:  # an object's own `__reduce__` may raise anything
            return None
        return file.getvalue()


def _holders(tracked: Tracked) -> Iterator[tuple[str, Any]]:
    """Yield the tracked objects, and the modules, optimizers and objects of the user's that they hold."""
    queue, seen = deque(tracked.stateful.items()), {id(obj) for obj in vars(tracked.state).values()}
    while queue:
        path, holder = queue.popleft()
        # The state dicts of torch's own schedulers and scalers are complete.
        is_complete = type(holder).__module__.startswith("torch.") and tracked.has(holder)
        if is_a(holder, (nn.Module, Optimizer)) or not is_complete:
            yield path, holder
        for name, part in (objects.attributes(holder) | objects.fields(holder).get("_modules", {})).items():
            may_hold = objects.is_users(part) or hasattr(type(part), "state_dict")
            if (
                may_hold
                and id(part) not in seen
                and not is_a(part, (Dataset, DataLoader, *objects.CONTAINERS))
            ):
                seen.add(id(part))
                queue.append((f"{path}.{name}", part))


def _is_ours(value: Any) -> bool:
    return type(value).__module__.startswith("tuner.")


def _addresses(value: Any) -> set[int]:
    """Return the memory address of each tensor in nested containers."""
    if is_a(value, Tensor):
        return {
            value.data_ptr() if type(value) in (Tensor, nn.Parameter) and not value.is_sparse else id(value)
        }
    items = value.values() if is_a(value, dict) else value if is_a(value, (list, tuple)) else ()
    return set().union(*map(_addresses, items))
