"""Finds the places behind names, attributes and items, and the user's functions behind values."""

import builtins
import inspect
from dataclasses import dataclass, replace
from types import CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor, nn

from tuner.training.untracked import objects, user_code
from tuner.training.untracked.flow import UNKNOWN, Place, Value, live
from tuner.training.untracked.objects import is_a


@dataclass(frozen=True)
class Scope:
    variables: dict[str, Place]
    globals: dict[str, Any]

    def place(self, name: str) -> Place:
        return self.variables.get(name) or global_place(self.globals, name, name)

    def inner(self, names: set[str]) -> "Scope":
        call = object()
        return replace(self, variables=self.variables | {name: Place((call, name), name) for name in names})


@dataclass(frozen=True)
class Routine:
    """A function of the user's, with the object that it is a method of, if any."""

    definition: user_code.Definition
    scope: Scope
    receiver: Value | None = None


class Frames:
    """The variables of the user's running functions.

    It keeps no frame, and keeps values only between `read` and `forget`. Anything more could keep the step
    loop's generator open after a `break`, or a large tensor in memory.
    """

    def __init__(self) -> None:
        self._values: dict[CodeType, dict[str, Any]] = {}

    def read(self) -> None:
        for frame in reversed(user_code.frames()):
            variables = frame.f_locals
            self._values[frame.f_code] = dict(variables)
            # Before Python 3.13, a function's are a copy, which stays with the frame. A module's are no copy.
            if type(variables) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
                for name in [name for name, value in variables.items() if is_a(value, Tensor)]:
                    del variables[name]

    def forget(self) -> None:
        self._values = {}

    def name_of(self, obj: object) -> str | None:
        return next((name for each in self._values.values() for name in each if each[name] is obj), None)

    def scope(self, frame: FrameType) -> Scope:
        code = frame.f_code
        variables = {name: self._variable(code, name) for name in (*code.co_varnames, *code.co_cellvars)}
        for name in code.co_freevars:
            shared = self._shared(code, name, self._values[code].get(name, UNKNOWN))
            variables[name] = shared or self._variable(code, name)
        return Scope(variables, frame.f_globals)

    def routine(self, value: Value) -> Routine | None:
        """Return the user's function that a call of the value runs, if its source can be found."""
        obj, receiver = value.obj, None
        if isinstance(obj, Routine):
            return obj
        if is_a(obj, MethodType):
            obj, receiver = obj.__func__, live(obj.__self__, value.name.rpartition(".")[0])
        elif not is_a(obj, objects.CODE):
            method = "forward" if is_a(obj, nn.Module) else "__call__"
            obj, receiver = static_attribute(obj, method), value
        while is_a(obj, FunctionType) and "__wrapped__" in vars(obj):
            obj = obj.__wrapped__
        if not is_a(obj, FunctionType) or not user_code.is_users(obj.__globals__.get("__name__")):
            return None
        if (definition := user_code.definition(code := obj.__code__)) is None:
            return None
        variables = {
            name: self._shared(code, name, _cell_value(cell)) or _cell_place(cell, name)
            for name, cell in zip(code.co_freevars, obj.__closure__ or (), strict=True)
        }
        return Routine(definition, Scope(variables, obj.__globals__), receiver)

    def _variable(self, code: CodeType, name: str) -> Place:
        return Place((code, name), name, lambda: self._values.get(code, {}).get(name, UNKNOWN))

    def _shared(self, inner: CodeType, name: str, value: Any) -> Place | None:
        """A free variable of a nested function is the same place as a variable of a running frame."""
        for code, values in self._values.items():
            is_named = name in (*code.co_cellvars, *code.co_freevars)
            if is_named and code.co_filename == inner.co_filename and values.get(name, UNKNOWN) is value:
                return self._variable(code, name)
        return None


def global_place(variables: dict[str, Any], key: str, name: str) -> Place:
    return Place((id(variables), key), name, lambda: variables.get(key, vars(builtins).get(key, UNKNOWN)))


def attribute_place(base: Value, key: str) -> Place | None:
    """Return None if the attribute is not stored in an object that is known."""
    obj, name = base.obj, f"{base.name}.{key}"
    if is_a(obj, ModuleType):
        return global_place(vars(obj), key, name)
    if obj is UNKNOWN or is_a(obj, (*objects.SCALARS, Tensor, Routine)):
        return None
    stored = static_attribute(obj, key)
    if key not in objects.fields(obj) and hasattr(type(stored), "__get__"):
        return None
    if stored is UNKNOWN and not (objects.is_users(obj) or is_a(obj, nn.Module)):
        return None
    return Place((id(obj), key), name, lambda: static_attribute(obj, key), obj, base.name)


def item_place(base: Value, key: Any) -> Place | None:
    """Return None unless the item is in a dict or list that is known, under a constant key."""
    obj, name = base.obj, f"{base.name}[{key!r}]"
    if is_a(obj, dict) and is_a(key, (str, int)):
        return Place((id(obj), key), name, lambda: dict.get(obj, key, UNKNOWN), obj, base.name)
    if is_a(obj, (list, tuple)) and is_a(key, int) and 0 <= key < len(obj):
        return Place((id(obj), key), name, lambda: obj[key] if key < len(obj) else UNKNOWN, obj, base.name)
    return None


def static_attribute(obj: Any, key: str) -> Any:
    """Like `getattr`, but it runs no property. Returns UNKNOWN if there is no such attribute."""
    own = objects.fields(obj)
    tables = [own.get(table, {}) for table in objects.MODULE_TABLES] if is_a(obj, nn.Module) else []
    for table in (own, *tables):
        if key in table:
            return table[key]
    return inspect.getattr_static(obj, key, UNKNOWN)


def _cell_place(cell: CellType, name: str) -> Place:
    return Place((id(cell), name), name, lambda: _cell_value(cell))


def _cell_value(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNKNOWN
