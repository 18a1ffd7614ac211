"""Finds the objects whose attributes are a Trainer's state: its own, the model's and the user's."""

import enum
import functools
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, amp, nn, optim
from torch.utils.data import DataLoader, Dataset, Sampler

from tuner.training.trainers.adapter import Adapter
from tuner.training.untracked import objects, user_code
from tuner.training.untracked.objects import is_a

SCALARS = (*objects.SCALARS, enum.Enum, PurePath)
WRAPPERS = (MethodType, functools.partial, property, staticmethod, classmethod)

_Part = tuple[str, Any, bool]  # a path, an object, and whether that lies in a dataset or a loader

_MAX_ITEMS = 64  # of a container. A longer one is taken for data.
_MAX_HOLDERS = 20_000
_WITH_PRIVATE_STATE = (optim.lr_scheduler.LRScheduler, amp.GradScaler, Sampler)
_MODULE_FIELDS = objects.MODULE_FIELDS - {"training"}
_LOADER_FIELDS = frozenset(vars(DataLoader([])))  # type: ignore[arg-type]
_SAMPLING = ("sampler", "batch_sampler", "worker_init_fn")


@dataclass(eq=False)
class Holder:
    """An object, a class, a module or a closure's variable. `table` is a live view of its attributes."""

    path: str
    owner: Any
    table: Mapping[str, Any]
    is_users: bool
    has_private_state: bool
    is_data: bool  # it is a part of a dataset or a loader
    left_out: set[str] = field(default_factory=set)
    only: set[str] | None = None

    def has_state_in(self, name: str) -> bool:
        if name in self.left_out or name.startswith("__") or not (self.only is None or name in self.only):
            return False
        is_shown = self.has_private_state or not name.startswith("_")
        return is_shown or is_a(self.table.get(name), objects.GENERATORS)

    def set(self, name: str, value: Any) -> None:
        if isinstance(self.owner, CellType):
            self.owner.cell_contents = value
        elif isinstance(self.table, dict):
            self.table[name] = value
        else:
            setattr(self.owner, name, value)

    def delete(self, name: str) -> None:
        if isinstance(self.table, dict):
            self.table.pop(name, None)
        elif name in self.table:
            delattr(self.owner, "cell_contents" if isinstance(self.owner, CellType) else name)


class _Cell(Mapping[str, Any]):
    def __init__(self, name: str, cell: CellType) -> None:
        self._name, self._cell = name, cell

    def __iter__(self) -> Iterator[str]:
        with suppress(ValueError):  # the variable has no value yet
            _ = self._cell.cell_contents
            yield self._name

    def __getitem__(self, name: str) -> Any:
        if name not in list(self):
            raise KeyError(name)
        return self._cell.cell_contents

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Holders:
    """Every process runs the same set-up, so a path names the same object in each.

    With `only`, the holders are just those that can be reached from these objects.

    Attributes:
        by_path: The holders.
        named: They, and the other objects of which each process has its own, by path.
        iterators: The paths of the user's iterators, whose positions cannot be saved.
    """

    def __init__(self, adapter: Adapter, only: list[Any] | None = None) -> None:
        self.by_path: dict[str, Holder] = {}
        self.named: dict[Any, Any] = {}
        self.iterators: list[str] = []
        self._adapter = adapter
        self._seen: dict[int, Any] = {}
        self._globals: set[str] = set()  # the names that the user's functions use
        self._tables: dict[int, tuple[str, dict[str, Any]]] = {}  # of global variables
        self._sampling: list[_Part] = []
        self._dataset = objects.fields(adapter.loaders[0]).get("dataset")
        if only is None:
            self._walk_trainer()
        data = [*adapter.loaders, *adapter.other_data()] if only is None else only
        self._sampling += [(f"data[{index}]", each, True) for index, each in enumerate(data)]
        while self._sampling:
            parts, self._sampling = self._sampling, []
            self._walk(parts)
            self._add_modules()
        self.names = {id(obj): name for name, obj in self.named.items()}

    @property
    def layers(self) -> list[nn.Module]:
        return [holder.owner for holder in self.by_path.values() if is_a(holder.owner, nn.Module)]

    def name(self, name: Any, obj: Any) -> None:
        self.named[name], self.names[id(obj)] = obj, name

    def is_opaque(self, obj: object) -> bool:
        if type(obj).__module__.startswith("tuner.") or is_a(obj, (DataLoader, ModuleType)):
            return True
        return not is_a(obj, Sampler) and (objects.is_output(obj) or self._adapter.is_opaque(obj))

    def _walk_trainer(self) -> None:
        """Checkpoints hold paths, so the order is fixed: layers, the loader, the roots, and samplers last."""
        adapter = self._adapter
        layers = adapter.model.named_modules(prefix="model")
        in_layers = [part for path, layer in layers for part in self._visit(path, layer, False)]
        self._walk([("loader", adapter.loaders[0], True)])
        self._walk([*((path, root, False) for path, root in adapter.roots.items()), *in_layers])
        self._add_modules()
        # A function that uses one of these may lie where the walk does not reach.
        for _, variables in self._tables.values():
            self._globals.update(name for name, value in variables.items() if is_a(value, objects.GENERATORS))

    def _walk(self, roots: list[_Part]) -> None:
        queue = deque(roots)
        while queue and len(self.by_path) < _MAX_HOLDERS:
            queue.extend(self._visit(*queue.popleft()))

    def _visit(self, path: str, obj: Any, is_data: bool) -> list[_Part]:
        if is_a(obj, (*SCALARS, Tensor, np.ndarray, set, *objects.GENERATORS)) or id(obj) in self._seen:
            return []
        self._seen[id(obj)] = obj
        is_data = is_data or is_a(obj, (Dataset, DataLoader))
        return [(path + suffix, part, is_data) for suffix, part in self._enter(path, obj, is_data)]

    def _enter(self, path: str, obj: Any, is_data: bool) -> Iterator[tuple[str, Any]]:
        if is_a(obj, objects.CONTAINERS) and (obj is self._dataset or self._adapter.is_opaque(obj)):
            self.named[path] = obj
        elif is_a(obj, dict):
            items = dict.items(obj) if len(obj) <= _MAX_ITEMS else ()
            yield from ((f"[{key!r}]", item) for key, item in items if is_a(key, (str, int)))
        elif is_a(obj, (list, tuple, deque)):
            yield from ((f"[{i}]", item) for i, item in enumerate(obj if len(obj) <= _MAX_ITEMS else ()))
        elif is_a(obj, WRAPPERS):
            names = ("__func__", "__self__", "func", "args", "keywords", "fget")
            yield from ((f".{name}", getattr(obj, name, None)) for name in names)
        elif is_a(obj, FunctionType):
            self.named[path] = obj
            yield from self._enter_function(path, obj)
        elif is_a(obj, type):
            if user_code.is_users(obj.__module__):
                yield from self._hold(
                    Holder(path, obj, vars(obj), True, True, is_data, left_out={"_abc_impl"})
                )
                yield from ((f".{n}", value) for n, value in vars(obj).items() if n.startswith("__"))
                yield from ((f".__bases__[{i}]", base) for i, base in enumerate(obj.__bases__))
        elif is_a(obj, DataLoader):
            yield from self._enter_loader(path, obj)
        elif self.is_opaque(obj):
            self.named[path] = obj
        elif not is_a(obj, objects.CODE):
            yield from self._enter_object(path, obj, is_data)

    def _enter_loader(self, path: str, loader: DataLoader[Any]) -> Iterator[tuple[str, Any]]:
        table = objects.fields(loader)
        own = {name for name in table if objects.is_users(loader) and name not in _LOADER_FIELDS}
        holder = Holder(path, loader, table, False, True, True, only={"generator", *own})
        parts = [*self._hold(holder), *((f".{name}", table.get(name)) for name in _SAMPLING)]
        self._sampling += [(path + suffix, part, True) for suffix, part in parts]
        yield from ((f".{name}", table.get(name)) for name in ("dataset", "collate_fn"))

    def _enter_function(self, path: str, function: FunctionType) -> Iterator[tuple[str, Any]]:
        yield ".__wrapped__", vars(function).get("__wrapped__")
        if not user_code.is_users(function.__globals__.get("__name__")):
            return
        self._globals.update(_names_in(function.__code__))
        variables = function.__globals__
        if variables is not objects.fields(
            sys.modules.get(variables["__name__"])
        ):  # as for a function from a notebook
            self._tables.setdefault(id(variables), (f"{path}.<globals>", variables))
        yield ".__defaults__", function.__defaults__
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) not in self._seen:
                self._seen[id(cell)] = cell
                holder = Holder(f"{path}.<{name}>", cell, _Cell(name, cell), True, True, False)
                yield from ((f".<{name}>{suffix}", value) for suffix, value in self._hold(holder))

    def _enter_object(self, path: str, obj: Any, is_data: bool) -> Iterator[tuple[str, Any]]:
        is_users, adapter = objects.is_users(obj), self._adapter
        if hasattr(type(obj), "__next__") and not is_users:
            self.iterators.append(path)
            return
        has_private_state = is_users or is_a(obj, _WITH_PRIVATE_STATE) or adapter.has_private_state(obj)
        holder = Holder(path, obj, objects.fields(obj), is_users, has_private_state, is_data)
        holder.left_out |= {*adapter.left_out, *(_MODULE_FIELDS if is_a(obj, nn.Module) else ())}
        if is_a(obj, Dataset):  # a new process fills these again
            holder.left_out |= {name for name in holder.table if "cache" in name.lower()}
        if any(obj is optimizer for optimizer in adapter.optimizers):
            holder.left_out.add("state")
        yield from self._hold(holder)
        yield from ((f".{name}", child) for name, child in holder.table.get("_modules", {}).items())
        yield ".__class__", type(obj)

    def _hold(self, holder: Holder) -> Iterator[tuple[str, Any]]:
        self.by_path[holder.path], self.named[holder.path] = holder, holder.owner
        for name, value in list(holder.table.items()):
            if holder.has_state_in(name) and name not in self._adapter.saved_whole:
                yield f".{name}", value

    def _add_modules(self) -> None:
        """Of the user's global variables, only those count that a reachable function uses."""
        for name in sorted(filter(user_code.is_users, sys.modules.copy())):
            if variables := objects.fields(sys.modules[name]):
                self._tables.setdefault(id(variables), (name, variables))
        known = -1
        while known < (known := len(self._globals)):
            holders = [
                Holder(p, t, t, True, True, False, only=self._globals) for p, t in self._tables.values()
            ]
            self._walk([(h.path + suffix, part, False) for h in holders for suffix, part in self._hold(h)])


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in (each for each in code.co_consts if isinstance(each, CodeType)):
        yield from _names_in(inner)
