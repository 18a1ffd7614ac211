"""Tells apart the calls of a `tuner.cached` function that may give different results."""

import argparse
import dis
import hashlib
import inspect
import os
import pickle
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from tuner.errors import TrainingError


class Key(NamedTuple):
    call: str  # the function's name and arguments, which are the same wherever its module lies
    whole: str  # a hash of that, of the function's place, and of the variables that it reads


def of_call(
    function: Callable[..., object], args: tuple[Any, ...], kwargs: Mapping[str, Any], own_folder: str
) -> Key:
    """Paths into `own_folder` count by their place in it, since it shows the same project in every trial."""
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    for name, value in bound.arguments.items():
        if not _is_plain(value):
            raise TrainingError(
                f"{function.__qualname__} is cached, so its arguments must be numbers, strings, paths, or "
                f"lists and dicts of those. `{name}` holds a {type(value).__name__}: pass the values it needs"
            )
    call = f"{function.__qualname__}{bound.arguments!r}"
    inner = inspect.unwrap(function)
    place = function.__module__, getattr(getattr(inner, "__code__", None), "co_firstlineno", None)
    inputs = list(_Inputs(function.__module__).of_function(inner)) if isinstance(inner, FunctionType) else []
    call, whole = (
        text.replace(own_folder, ".") if own_folder else text for text in (call, repr((call, place, inputs)))
    )
    return Key(call, hashlib.sha256(whole.encode()).hexdigest())


class _Inputs:
    """Finds what a function, and the user's code that it calls, takes from outside.

    A script's `args.dataset`, or a variable of the training function, differs between trials as an argument
    does. If it were left out, a trial would get another trial's data.
    """

    def __init__(self, module: str) -> None:
        self._module = module
        self._seen: dict[int, Any] = {}

    def of_function(self, function: FunctionType) -> Iterator[Any]:
        enclosing = {}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is not assigned yet
                enclosing[name] = cell.cell_contents
        if not self._seen:
            _check_enclosing(function, enclosing)
        self._seen[id(function)] = function
        scopes = {"LOAD_GLOBAL": function.__globals__, "LOAD_DEREF": enclosing}
        instructions = list(_instructions(function.__code__))
        for index, each in enumerate(instructions):
            if each.opname in scopes and each.argval in scopes[each.opname]:
                yield from self._of(_part_read(scopes[each.opname][each.argval], instructions[index + 1 :]))
            elif each.argval in ("parse_args", "parse_known_args"):
                yield sys.argv[1:]
            elif isinstance(each.argval, str) and each.argval.isidentifier():
                yield os.environ.get(each.argval)

    def _of(self, value: Any) -> Iterator[Any]:
        if _is_plain(value):
            yield value
        elif id(value) not in self._seen and value is not os.environ:  # of which the named variables count
            self._seen[id(value)] = value
            yield from self._of_object(value)

    def _of_object(self, value: Any) -> Iterator[Any]:
        if inspect.isroutine(value):
            yield getattr(value, "__qualname__", None)
            if isinstance(inner := inspect.unwrap(value), FunctionType) and self._is_own(inner.__module__):
                yield from self.of_function(inner)
                yield from self._of((inner.__defaults__, inner.__kwdefaults__))
        elif isinstance(value, ModuleType | type):
            yield value.__name__
            if self._is_own(value.__module__ if isinstance(value, type) else value.__name__):
                items = vars(value).items()
                yield from self._of({n: v for n, v in items if n[:2] != "__" or inspect.isroutine(v)})
                yield from self._of(getattr(value, "__bases__", None))
        elif isinstance(value, dict | list | tuple):
            for item in value.items() if isinstance(value, dict) else value:
                yield from self._of(item)
        else:
            yield from self._of(type(value))
            try:
                yield _Hasher.hash_of(value)
            except Exception:  # it cannot be pickled, as an object with a lock or an open file
                yield [item for item in getattr(value, "__dict__", {}).items() if _is_plain(item)]

    def _is_own(self, module: str) -> bool:
        file = getattr(sys.modules.get(module), "__file__", None)
        libraries = (sysconfig.get_path("stdlib"), str(PurePath(__file__).parents[2]) + os.sep)
        is_installed = not file or file.startswith(libraries) or "-packages/" in file
        return module == self._module or not is_installed


class _Hasher(pickle.Pickler):
    @classmethod
    def hash_of(cls, value: Any) -> str:
        digest = hashlib.sha256()
        cls(SimpleNamespace(write=digest.update), protocol=5).dump(value)
        return digest.hexdigest()

    def reducer_override(self, value: Any) -> Any:
        """A tensor's own pickle holds its address."""
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            data = value.detach().to_dense().contiguous().view(-1).view(torch.uint8).numpy(force=True)
            return tuple, ([str(value.dtype), tuple(value.shape), data],)
        return NotImplemented


def _part_read(value: Any, following: Sequence[dis.Instruction]) -> Any:
    """Follow attributes and constant keys, so that reading `args.rows` does not make `args.lr` an input."""
    instructions = iter(following)
    with suppress(Exception):  # the whole of the last object counts
        for each in instructions:
            if each.opname == "LOAD_CONST" and next(instructions).opname == "BINARY_SUBSCR":
                value = value.get(each.argval) if isinstance(value, dict) else value[each.argval]
            elif each.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
                break
            elif isinstance(value, ModuleType):
                value = vars(value).get(each.argval)  # getattr would make a lazy module import it
            elif each.argval == "get" and isinstance(value, Mapping):
                key, after = next(instructions), next(instructions)
                is_constant = key.opname == "LOAD_CONST" and after.opname in ("LOAD_CONST", "PRECALL", "CALL")
                return value.get(key.argval, KeyError) if is_constant else value
            elif inspect.isroutine(part := getattr(value, each.argval)):
                break
            else:
                value = part
    return value


def _check_enclosing(function: FunctionType, variables: Mapping[str, Any]) -> None:
    known = argparse.Namespace | SimpleNamespace | FunctionType | ModuleType | type
    for name, value in variables.items():
        if not (
            _is_plain(value) or isinstance(value, (dict, known)) or hasattr(value, "__dataclass_fields__")
        ):
            raise TrainingError(
                f"{function.__qualname__} is cached, and reads `{name}` from the function around it, which "
                "may differ between trials: pass the values that it needs as arguments"
            )


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for instruction in dis.get_instructions(code):
        yield from (
            _instructions(instruction.argval) if isinstance(instruction.argval, CodeType) else [instruction]
        )


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, dict):
        return all(map(_is_plain, value.items()))
    return value is None or isinstance(value, int | float | str | PurePath | Enum)
