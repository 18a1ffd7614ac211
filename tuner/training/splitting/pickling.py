"""Pickles a module with the user's code that it runs, and the arguments and results of its calls.

Tensors stay out of the pickles, so a module's pickle changes only if one of its settings does. It has only
the attributes that the module's call is known to read. A replica that reads another raises `NotCopied`.
"""

import builtins
import dis
import importlib
import io
import pickle
import sys
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, NoReturn

import cloudpickle
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from tuner.training.splitting.refusals import NotCopied, NotYet, Refused
from tuner.training.state.source import user_code

_MODULE_FIELDS = frozenset(vars(nn.Module()))
_FIELDS_OF_A_CALL = frozenset(name for name in _MODULE_FIELDS if "state_dict" not in name)
_UNUSED_MEMBERS = ("__annotations__", "__del__")
_FUNCTION_FIELDS = ("__defaults__", "__kwdefaults__", "__dict__", "__qualname__", "__module__")


class Flat(NamedTuple):
    """A call's arguments or its result."""

    data: bytes
    tensors: list[Tensor]


@dataclass
class Description:
    """All that a module's call depends on, but its arguments.

    Attributes:
        definitions: The user's classes and functions. A `Flat` refers to them by index, so that the script
            gets its own and a replica its copies.
        statistics: The indices of the tensors in which BatchNorm keeps its running statistics.
        imports: The libraries' modules that unpickling needs.
    """

    module: bytes = b""
    rest: bytes = b""
    tensors: list[Tensor] = field(default_factory=list)
    definitions: list[Any] = field(default_factory=list)
    statistics: list[int] = field(default_factory=list)
    imports: set[str] = field(default_factory=set)


def describe(
    module: nn.Module, names: Collection[str] | None, definitions: Iterable[Any] = ()
) -> Description:
    """Keep the attributes in `names`, or all. `definitions` are those of the call's arguments."""
    found = Description(definitions=list(definitions))
    pickler = _ModulePickler(file := io.BytesIO(), found, names)
    try:
        pickler.dump(module)
        found.module = file.getvalue()
        for _ in range(2):  # the first may add to the list
            pickler.dump(tuple(found.definitions))
    except Exception as error:  # an object's own `__reduce__` may raise anything
        raise Refused(f"uses an object that cannot be copied ({error})") from error
    found.rest = file.getvalue()[len(found.module) :]
    found.statistics = [i for i, tensor in enumerate(found.tensors) if id(tensor) in pickler.statistics]
    return found


def load_module(data: bytes, tensors: list[Tensor]) -> tuple[nn.Module, list[Any]]:
    """Return a new module and its definitions. Each of `tensors` is replaced by the one that it has got."""

    def take_tensor(index: int, kind: type[Tensor], *_: Any) -> Tensor:
        tensor = tensors[index]
        if kind is not Tensor and tensor.is_leaf:
            tensors[index] = Tensor._make_subclass(kind, tensor, tensor.requires_grad)
        elif kind is not Tensor and kind is not nn.Parameter:
            tensors[index] = tensor.as_subclass(kind)
        return tensors[index]

    unpickler = _Unpickler(data, take_tensor, ())
    module, _, definitions = (unpickler.load() for _ in range(3))
    return module, list(definitions)


def flatten(value: Any, definitions: list[Any]) -> Flat:
    """Definitions that the list lacks are added to it."""
    pickler = _ValuePickler(file := io.BytesIO(), definitions)
    try:
        pickler.dump(value)
    except Exception as error:
        raise Refused(f"takes or returns an object that cannot be copied ({error})") from error
    return Flat(file.getvalue(), pickler.tensors)


def unflatten(data: bytes, tensors: Sequence[Tensor], definitions: Sequence[Any]) -> Any:
    return _Unpickler(data, tensors.__getitem__, definitions).load()


def is_compiled(module: nn.Module) -> bool:
    own = vars(module)
    return bool(isinstance(module, torch.jit.ScriptModule) or own.get("_compiled_call_impl")) or (
        "_orig_mod" in own["_modules"]
    )


class _ValuePickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, definitions: list[Any]) -> None:
        super().__init__(file, protocol=5)
        self.tensors: list[Tensor] = []
        self._definitions = definitions

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Tensor):
            if type(obj) not in (Tensor, nn.Parameter) or obj.layout != torch.strided or obj.is_nested:
                raise TypeError("a tensor that is sparse, nested or of a subclass")
            self.tensors.append(obj)
            return _tensor, (len(self.tensors) - 1,)
        if isinstance(obj, nn.Module):
            raise TypeError("a module")
        if isinstance(obj, type | FunctionType) and _is_copied(obj):
            if obj not in self._definitions:
                self._definitions.append(obj)
            return _definition, (self._definitions.index(obj), obj.__qualname__)
        return NotImplemented


class _ModulePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, found: Description, names: Collection[str] | None) -> None:
        super().__init__(file, protocol=5)
        self.statistics: set[int] = set()
        self._found, self._names = found, names
        self._globals: dict[int, dict[str, Any]] = {}

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if issubclass(kind, Tensor):
            return self._tensor(obj)
        if issubclass(kind, nn.Module):
            return self._module(obj)
        if issubclass(kind, type) or kind is FunctionType:
            if not _is_copied(obj):
                self._found.imports.add(obj.__module__)
                return NotImplemented if kind is FunctionType else super().reducer_override(obj)
            if obj not in self._found.definitions:
                self._found.definitions.append(obj)
            return self._function(obj) if kind is FunctionType else self._class(obj)
        if issubclass(kind, ModuleType):
            return self._python_module(obj)
        if kind is weakref.ref and (target := obj()) is not None:
            return weakref.ref, (target,)
        if issubclass(kind, torch.autocast):  # it changes as it is entered
            return torch.autocast, (obj.device, obj.fast_dtype, obj._enabled, False)
        if kind.__name__ == "ConvertOutputsToFp32":  # Accelerate's wrapper of `forward` refuses pickling
            return kind, (obj.model_forward,)
        return NotImplemented

    def _is_read(self, name: str) -> bool:
        return self._names is None or name in self._names

    def _tensor(self, tensor: Tensor) -> Any:
        kind = type(tensor)
        if nn.parameter.is_lazy(tensor):
            raise NotYet
        if kind.__torch_dispatch__ is not Tensor.__torch_dispatch__:
            raise TypeError(f"a {kind.__name__}")
        self._found.tensors.append(tensor)
        layout = tensor.dtype, tuple(tensor.shape), tensor.requires_grad
        is_plain = kind is Tensor or kind is nn.Parameter
        fields = {name: value for name, value in vars(tensor).items() if not is_plain or self._is_read(name)}
        arguments = len(self._found.tensors) - 1, kind, layout
        return (_tensor, arguments, fields, None, None, _set_fields) if fields else (_tensor, arguments)

    def _module(self, module: nn.Module) -> Any:
        if is_compiled(module):
            raise TypeError("a compiled module")
        if isinstance(module, _BatchNorm) and module.training:
            self.statistics.update(map(id, module.buffers()))
        kind, fields, left_out = type(module), {}, []
        for name, value in vars(module).items():
            if name in _MODULE_FIELDS:
                if (value or value is False) and name in _FIELDS_OF_A_CALL:
                    fields[name] = value
            elif self._is_read(name) or hasattr(kind, name):
                fields[name] = value
            else:
                left_out.append(name)
        fields["_buffers"] = {name: value for name, value in module._buffers.items() if self._is_read(name)}
        left_out += (name for name in module._buffers if not self._is_read(name))
        return _new_module, (kind,), (fields, left_out), None, None, _fill_module

    def _class(self, kind: type) -> Any:
        """Without cloudpickle's tracking id, unpickling makes a new class and leaves the user's alone."""
        make, arguments, (members, slots), *rest = cloudpickle.cloudpickle._dynamic_class_reduce(kind)
        members.pop("__slotnames__", None)  # pickling an instance adds it
        if issubclass(kind, nn.Module):
            members = {
                name: value if self._is_read(name) or _is_class_field(name, value) else _LeftOut(name)
                for name, value in members.items()
                if name not in _UNUSED_MEMBERS
            }
        return make, (*arguments[:-2], None, arguments[-1]), (members, slots), *rest

    def _function(self, function: FunctionType) -> Any:
        """A library's function keeps that library's globals. The user's gets copies of those that it uses."""
        own, home = function.__globals__, function.__globals__.get("__name__")
        place: Any = sys.modules.get(str(home))
        used = {}
        if getattr(place, "__dict__", None) is not own or user_code.is_users(home):
            place = self._globals_like(own)
            used = {name: own[name] for name in _operands(function.__code__, "_GLOBAL") if name in own}
            for name in _operands(function.__code__, "IMPORT_NAME"):
                if not name or (name in sys.modules and _is_users(sys.modules[name])):
                    raise TypeError(f"{function.__qualname__} imports a module of the project")
        fields = {name: getattr(function, name) for name in _FUNCTION_FIELDS}
        state = fields, used, function.__closure__ or ()
        return _new_function, (function.__code__, place), state, None, None, _fill_function

    def _python_module(self, module: ModuleType) -> Any:
        if not _is_users(module):
            self._found.imports.add(module.__name__)
            return importlib.import_module, (module.__name__,)
        own = {name: value for name, value in vars(module).items() if not name.startswith("__")}
        kept = {name: value for name, value in own.items() if self._is_read(name)}
        state = kept | {"__getattr__": partial(_refuse_name, sorted(own.keys() - kept.keys()))}
        return ModuleType, (module.__name__,), state, None, None, _set_fields

    def _globals_like(self, own: dict[str, Any]) -> dict[str, Any]:
        names = ("__name__", "__package__", "__file__")
        return self._globals.setdefault(id(own), {name: own.get(name) for name in names})


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, take_tensor: Callable[..., Tensor], definitions: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._own = {"_tensor": take_tensor, "_definition": lambda index, _: definitions[index]}

    def find_class(self, module: str, name: str) -> Any:
        return (module == __name__ and self._own.get(name)) or super().find_class(module, name)


def _tensor() -> None:
    """A pickle names this for a tensor. `_Unpickler` puts another function in its place."""


def _definition() -> None:
    """Likewise, for one of the user's classes and functions."""


@dataclass
class _LeftOut:
    name: str

    def __get__(self, *_: Any) -> NoReturn:
        raise NotCopied(self.name)


class _Buffers(dict[str, Any]):
    """`nn.Module` asks its buffers for every name that it cannot find, and for every name that is set."""

    left_out: Collection[str] = ()

    def __contains__(self, name: object) -> bool:
        if name in self.left_out:
            raise NotCopied(name)
        return super().__contains__(name)


def _new_module(kind: type[nn.Module]) -> nn.Module:
    vars(module := object.__new__(kind)).update(vars(nn.Module()))
    return module


def _fill_module(module: nn.Module, state: tuple[dict[str, Any], list[str]]) -> None:
    fields, left_out = state
    buffers = _Buffers(fields["_buffers"])
    buffers.left_out = frozenset(left_out)
    vars(module).update(fields, _buffers=buffers)


def _new_function(code: CodeType, place: ModuleType | dict[str, Any]) -> FunctionType:
    own = place if isinstance(place, dict) else vars(place)
    own.setdefault("__builtins__", builtins)
    return FunctionType(code, own, closure=tuple(CellType() for _ in code.co_freevars))


def _fill_function(function: FunctionType, state: tuple[dict[str, Any], dict[str, Any], Any]) -> None:
    fields, used, cells = state
    for name, value in fields.items():
        setattr(function, name, value)
    function.__globals__.update(used)
    for own, cell in zip(function.__closure__ or (), cells, strict=True):
        if cell != CellType():  # the variable has a value
            own.cell_contents = cell.cell_contents


def _set_fields(obj: object, fields: Mapping[str, Any]) -> None:
    vars(obj).update(fields)


def _refuse_name(left_out: Collection[str], name: str) -> NoReturn:
    raise NotCopied(name) if name in left_out else AttributeError(name)


def _is_class_field(name: str, value: Any) -> bool:
    return name == "_abc_impl" or (name.startswith("__") and not hasattr(value, "__get__"))


def _is_copied(definition: Any) -> bool:
    """Return whether a class or function is the user's, or cannot be imported by its name."""
    if (home := definition.__module__) == "builtins":
        return False
    if home not in sys.modules or user_code.is_users(home):
        return True
    found: Any = sys.modules[home]
    for name in definition.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is not definition


def _is_users(module: ModuleType) -> bool:
    own = vars(module)
    if own.get("__file__") or "__path__" not in own:
        return user_code.is_users(module.__name__)
    return any(isinstance(each, ModuleType) and _is_users(each) for each in own.values())  # a plain folder


@cache
def _operands(code: CodeType, suffix: str) -> tuple[str, ...]:
    """Of the instructions whose names end so, in inner functions too."""
    own = (each.argval for each in dis.get_instructions(code) if each.opname.endswith(suffix))
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return tuple(dict.fromkeys([*own, *(name for each in inner for name in _operands(each, suffix))]))
