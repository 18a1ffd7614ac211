"""Finds the objects whose attributes are a trial's state: all that the user's running code can reach."""

import enum
import functools
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePath
from types import (
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, cast

import numpy as np
from torch import Tensor, amp, nn, optim
from torch.utils.data import DataLoader, Dataset, Sampler

from tuner.training.state import objects
from tuner.training.state.object_graph.roots import Roots
from tuner.training.state.object_graph.structure import HOOKS
from tuner.training.state.objects import is_a
from tuner.training.state.source import liveness, user_code

SCALARS = (*objects.SCALARS, enum.Enum, PurePath)
WRAPPERS = (MethodType, functools.partial, property, staticmethod, classmethod)

_Part = tuple[str, Any, bool]  # a path, an object, and whether that lies in a dataset or a loader

_MAX_ITEMS = 64  # of a container. A longer one is taken for data.
_WITH_PRIVATE_STATE = (optim.lr_scheduler.LRScheduler, amp.GradScaler, Sampler)
_MODULE_FIELDS = objects.MODULE_FIELDS - {"training"}
_LOADER_FIELDS = frozenset(vars(DataLoader([])))  # type: ignore[arg-type]
_SAMPLING = ("sampler", "batch_sampler", "worker_init_fn")


class Holder:
    """An object, a class or a module. Subclasses stand for the other things that have named values."""

    has_variables = False  # and not attributes

    def __init__(
        self,
        path: str,
        owner: Any,
        is_users: bool = True,
        is_data: bool = False,
        only: set[str] | None = None,
    ) -> None:
        self.path, self.owner, self.is_users, self.only = path, owner, is_users, only
        self.is_data = is_data  # it is a part of a dataset or a loader
        self.has_private_state = is_users
        self.left_out: set[str] = set()

    @property
    def table(self) -> Mapping[str, Any]:
        """Its present values, by name."""
        return vars(self.owner) if is_a(self.owner, type) else objects.fields(self.owner)

    def has_state_in(self, name: str) -> bool:
        if name in self.left_out or name.startswith("__") or not (self.only is None or name in self.only):
            return False
        is_shown = self.has_private_state or not name.startswith("_")
        return is_shown or is_a(self.table.get(name), objects.GENERATORS)

    def set(self, name: str, value: Any) -> None:
        if isinstance(table := self.table, dict):
            table[name] = value
        else:
            setattr(self.owner, name, value)

    def delete(self, name: str) -> None:
        if isinstance(table := self.table, dict):
            table.pop(name, None)
        elif name in table:
            delattr(self.owner, name)

    def key(self, name: str) -> str:
        """Return the name as `flow.py` has it."""
        return name if self.has_variables else f".{name}"

    def label(self, name: str) -> str:
        """Return an attribute's name for a message."""
        return name if self.has_variables else f"{self.path.rpartition('>.')[2]}.{name}"


class _Globals(Holder):
    has_variables = True

    @property
    def table(self) -> Mapping[str, Any]:
        variables: dict[str, Any] = self.owner
        return variables


class _Slots(Holder):
    """An object of the user's whose class has `__slots__`."""

    @property
    def table(self) -> Mapping[str, Any]:
        slots = {name: getattr(self.owner, name) for name in _slots(self.owner) if hasattr(self.owner, name)}
        return objects.fields(self.owner) | slots

    def set(self, name: str, value: Any) -> None:
        object.__setattr__(self.owner, name, value)

    def delete(self, name: str) -> None:
        with suppress(AttributeError):
            object.__delattr__(self.owner, name)


class _Cell(Holder):
    """A closure's variable."""

    has_variables = True

    def __init__(self, path: str, cell: CellType, name: str) -> None:
        super().__init__(path, cell)
        self._name = name

    @property
    def table(self) -> Mapping[str, Any]:
        with suppress(ValueError):  # the variable has no value yet
            return {self._name: self.owner.cell_contents}
        return {}

    def set(self, name: str, value: Any) -> None:
        self.owner.cell_contents = value

    def delete(self, name: str) -> None:
        del self.owner.cell_contents


class Locals(Holder):
    """The variables that a running function may still read.

    It keeps neither the frame nor the step loop's iterator, which closes when it is dropped.
    """

    has_variables = True

    def __init__(self, depth: int, names: frozenset[str]) -> None:
        super().__init__(f"<frame {depth}>", self)
        self._depth, self._names = depth, names

    @property
    def table(self) -> Mapping[str, Any]:
        variables = user_code.variables(user_code.frames()[self._depth])
        return {name: value for name, value in variables.items() if name in self._names}

    def set(self, name: str, value: Any) -> None:
        user_code.assign(user_code.frames()[self._depth], name, value)

    def delete(self, name: str) -> None:
        """The variable keeps its first value, which the function has no use for."""


class Holders:
    """Every process runs the same set-up, so a path names the same object in each.

    `frames` are the outermost of the user's running ones. With `only`, the holders are just those that can be
    reached from these objects.

    Attributes:
        by_path: The holders.
        named: They, and the other objects of which each process has its own, by path.
        iterators: The names of the user's iterators, whose positions cannot be saved.
        codes: That of the user's functions.
    """

    def __init__(self, roots: Roots, frames: Sequence[FrameType] = (), only: list[Any] | None = None) -> None:
        self.roots = roots
        self.by_path: dict[str, Holder] = {}
        self.named: dict[Any, Any] = dict(roots.saved_apart)
        self.iterators: list[str] = []
        self.codes: dict[CodeType, None] = {}
        self._seen: dict[int, Any] = {id(obj): obj for obj in self.named.values()}
        self._globals: set[str] = set()  # the names that the user's functions use
        self._tables: dict[int, tuple[str, dict[str, Any]]] = {}  # of global variables
        self._sampling: list[_Part] = []
        self._dataset = objects.fields(roots.loaders[0]).get("dataset")
        taken = {roots.loader_path, *roots.modules(), *roots.roots, *roots.saved_apart}
        for name in user_code.modules():
            if variables := objects.fields(sys.modules[name]):
                path = f"<{name}>" if name.partition(".")[0] in taken else name
                self._tables.setdefault(id(variables), (path, variables))
        # Checkpoints hold paths, so the order is fixed: layers, the loader, roots, samplers, hooks, frames.
        if only is None:
            self._walk_roots()
        data = [*roots.loaders, *roots.other_data()] if only is None else only
        self._walk_all([*self._sampling, *((f"data[{i}]", each, True) for i, each in enumerate(data))])
        in_frames = [part for depth in range(len(frames)) for part in self._locals(frames, depth)]
        self._walk_all([*self._hooks(), *in_frames])
        self.names = {id(obj): name for name, obj in self.named.items()}

    @property
    def layers(self) -> dict[str, nn.Module]:
        return {path: holder.owner for path, holder in self.by_path.items() if is_a(holder.owner, nn.Module)}

    def name(self, name: Any, obj: Any) -> None:
        self.named[name], self.names[id(obj)] = obj, name

    def is_opaque(self, obj: object) -> bool:
        if objects.is_ours(obj) or is_a(obj, (DataLoader, ModuleType)):
            return True
        return not is_a(obj, Sampler) and (objects.is_output(obj) or self.roots.is_opaque(obj))

    def _walk_roots(self) -> None:
        roots = self.roots
        layers = (
            each for name, module in roots.modules().items() for each in module.named_modules(prefix=name)
        )
        in_layers = [part for path, layer in layers for part in self._visit(path, layer, False)]
        self._walk([(roots.loader_path, roots.loaders[0], True)])
        self._walk([*((path, root, False) for path, root in roots.roots.items()), *in_layers])
        self._add_modules()
        # A function that uses one of these may lie where the walk does not reach.
        for _, variables in self._tables.values():
            self._globals.update(name for name, value in variables.items() if is_a(value, objects.GENERATORS))

    def _hooks(self) -> Iterator[_Part]:
        for path, layer in self.layers.items():
            hooks = (hook for kind in HOOKS for hook in objects.fields(layer).get(kind, {}).values())
            yield from ((f"{path}.<hook {index}>", hook, False) for index, hook in enumerate(hooks))

    def _locals(self, frames: Sequence[FrameType], depth: int) -> Iterator[_Part]:
        path, frame = f"<frame {depth}>", frames[depth]
        # A trial that resumes takes at least one more step.
        names = liveness.still_read(frame, loops_again=frame is frames[-1]) - _wrapping_the_loop(frame)
        self._tables.setdefault(id(frame.f_globals), (f"{path}.<globals>", frame.f_globals))
        if not user_code.is_function(frame):
            self.codes[frame.f_code] = None
            self._globals |= names
            return
        self._note_code(frame.f_code)
        holder = Locals(depth, names)
        yield from ((path + suffix, value, False) for suffix, value in self._hold(holder))
        # A library may call an object of the user's that the function itself no longer reads.
        for name, value in user_code.variables(frame).items():
            if is_a(value, FunctionType) or (objects.is_users(value) and not is_a(value, Iterable)):
                yield f"{path}.{name}", value, False

    def _note_code(self, code: CodeType) -> None:
        for each in user_code.nested(code):
            self.codes[each] = None
            self._globals.update(each.co_names)

    def _walk_all(self, parts: list[_Part]) -> None:
        while True:
            self._sampling = []
            self._walk(parts)
            self._add_modules()
            if not (parts := self._sampling):
                return

    def _walk(self, parts: list[_Part]) -> None:
        queue = deque(parts)
        while queue:
            queue.extend(self._visit(*queue.popleft()))

    def _visit(self, path: str, obj: Any, is_data: bool) -> list[_Part]:
        if is_a(obj, (*SCALARS, Tensor, np.ndarray, set, *objects.GENERATORS)) or id(obj) in self._seen:
            return []
        self._seen[id(obj)] = obj
        is_data = is_data or is_a(obj, (Dataset, DataLoader))
        return [(path + suffix, part, is_data) for suffix, part in self._enter(path, obj, is_data)]

    def _enter(self, path: str, obj: Any, is_data: bool) -> Iterator[tuple[str, Any]]:
        if is_a(obj, objects.CONTAINERS) and (obj is self._dataset or self.roots.is_opaque(obj)):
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
                holder = Holder(path, obj, is_data=is_data)
                holder.left_out.add("_abc_impl")
                yield from self._hold(holder)
                yield from ((f".{n}", value) for n, value in vars(obj).items() if n.startswith("__"))
                yield from ((f".__bases__[{i}]", base) for i, base in enumerate(obj.__bases__))
        elif is_a(obj, DataLoader):
            yield from self._enter_loader(path, obj)
        elif type(obj).__name__ == "ReproducibleLoader" and objects.is_ours(obj):
            yield from self._hold(Holder(path, obj, only={"loader", "_at"}))
        elif self.is_opaque(obj):
            self.named[path] = obj
        elif not is_a(obj, objects.CODE):
            yield from self._enter_object(path, obj, is_data)

    def _enter_loader(self, path: str, loader: DataLoader[Any]) -> Iterator[tuple[str, Any]]:
        table = objects.fields(loader)
        own = {name for name in table if objects.is_users(loader) and name not in _LOADER_FIELDS}
        holder = Holder(path, loader, False, True, only={"generator", *own})
        holder.has_private_state = True
        parts = [*self._hold(holder), *((f".{name}", table.get(name)) for name in _SAMPLING)]
        self._sampling += [(path + suffix, part, True) for suffix, part in parts]
        yield from ((f".{name}", table.get(name)) for name in ("dataset", "collate_fn"))

    def _enter_function(self, path: str, function: FunctionType) -> Iterator[tuple[str, Any]]:
        yield ".__wrapped__", vars(function).get("__wrapped__")
        if not user_code.is_users(function.__globals__.get("__name__")):
            return
        self._note_code(function.__code__)
        variables = function.__globals__
        self._tables.setdefault(id(variables), (f"{path}.<globals>", variables))  # as from a notebook
        yield ".__defaults__", function.__defaults__
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) not in self._seen:
                self._seen[id(cell)] = cell
                holder = _Cell(f"{path}.<{name}>", cell, name)
                yield from ((f".<{name}>{suffix}", value) for suffix, value in self._hold(holder))

    def _enter_object(self, path: str, obj: Any, is_data: bool) -> Iterator[tuple[str, Any]]:
        is_users, roots = objects.is_users(obj), self.roots
        if hasattr(type(obj), "__next__") and not is_users:
            if not liveness.holds(obj, _is_step_loop):
                self.iterators.append(path.rpartition(">.")[2])
            return
        holder = (_Slots if is_users and _slots(obj) else Holder)(path, obj, is_users, is_data)
        holder.has_private_state = is_users or is_a(obj, _WITH_PRIVATE_STATE) or roots.has_private_state(obj)
        holder.left_out |= {*roots.left_out, *(_MODULE_FIELDS if is_a(obj, nn.Module) else ())}
        if is_a(obj, Dataset) or obj is self._dataset:
            holder.left_out |= set(roots.caches(obj))
        if is_a(obj, optim.Optimizer):  # a scheduler wraps this, only to warn of calls in the wrong order
            holder.left_out.add("step")
        if any(obj is optimizer for optimizer in roots.optimizers):
            holder.left_out.add("state")
        yield from self._hold(holder)
        yield from ((f".{name}", child) for name, child in holder.table.get("_modules", {}).items())
        yield ".__class__", type(obj)

    def _hold(self, holder: Holder) -> Iterator[tuple[str, Any]]:
        self.by_path[holder.path], self.named[holder.path] = holder, holder.owner
        for name, value in list(holder.table.items()):
            if holder.has_state_in(name) and name not in self.roots.saved_whole:
                yield f".{name}", value

    def _add_modules(self) -> None:
        """Of the user's global variables, only those count that a reachable function uses."""
        known = -1
        while known < (known := len(self._globals)):
            holders = [_Globals(path, table, only=self._globals) for path, table in self._tables.values()]
            self._walk([(h.path + suffix, part, False) for h in holders for suffix, part in self._hold(h)])


def _slots(obj: object) -> list[str]:
    classes = (vars(base) for base in type(obj).__mro__ if "__slots__" in vars(base))
    return [name for table in classes for name in table if is_a(table[name], MemberDescriptorType)]


def _is_step_loop(obj: object) -> bool:
    """A generator that runs is the step loop, or wraps it."""
    is_ours = hasattr(type(obj), "__next__") and objects.is_ours(obj)
    return is_ours or (is_a(obj, GeneratorType) and cast(Any, obj).gi_running)


def _wrapping_the_loop(frame: FrameType) -> set[str]:
    variables = user_code.variables(frame) if user_code.is_function(frame) else frame.f_globals
    iterables = (name for name, value in variables.items() if _may_wrap(value))
    return {name for name in iterables if liveness.holds(variables[name], _is_step_loop)}


def _may_wrap(obj: object) -> bool:
    return hasattr(type(obj), "__next__") or (objects.is_output(obj) and hasattr(type(obj), "__iter__"))
