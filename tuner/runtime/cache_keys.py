"""Tells apart the calls of a `tuner.cached` function that may give different results."""

import argparse
import dis
import hashlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from tuner.errors import TrainingError


class Key(NamedTuple):
    call: str  # the function's name and arguments, which are the same wherever its module lies
    whole: str  # a hash of that, of the function's place, and of the variables that it reads


def of_call(function: Callable[..., object], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Key:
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
    variables = list(_variables_read(inner, set())) if isinstance(inner, FunctionType) else []
    return Key(call, hashlib.sha256(repr((call, place, variables)).encode()).hexdigest())


def _variables_read(function: FunctionType, seen: set[FunctionType]) -> Iterator[tuple[str, Any]]:
    """Yield the plain values that the function, and those of its module that it calls, take from outside.

    A script's `args.dataset`, or a variable of the training function, differs between trials as an argument
    does. If it were left out, a trial would get another trial's data.
    """
    seen.add(function)
    instructions = list(_instructions(function.__code__))
    words = {each.argval for each in instructions if isinstance(each.argval, str)}
    names = [each.argval for each in instructions if each.opname == "LOAD_GLOBAL"]
    variables = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is not assigned yet
            variables[name] = cell.cell_contents
    for name, value in variables.items():
        if isinstance(value, FunctionType):
            if (inner := inspect.unwrap(value)) not in seen and inner.__module__ == function.__module__:
                yield from _variables_read(inner, seen)
        elif isinstance(value, argparse.Namespace | SimpleNamespace) or hasattr(
            value, "__dataclass_fields__"
        ):
            yield name, _named_items(getattr(value, "__dict__", {}), words)
        elif isinstance(value, dict):
            yield name, _named_items(value, words)
        elif _is_plain(value):
            yield name, value
        elif name in function.__code__.co_freevars and not isinstance(value, ModuleType | type):
            raise TrainingError(
                f"{function.__qualname__} is cached, and reads `{name}` from the function around it, which "
                "may differ between trials: pass the values that it needs as arguments"
            )


def _named_items(items: Mapping[Any, Any], words: set[str]) -> list[tuple[Any, Any]]:
    """Return the plain items that the code names. If it names none, it may use any."""
    plain = [(key, value) for key, value in items.items() if _is_plain(key) and _is_plain(value)]
    return [(key, value) for key, value in plain if key in words] or plain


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
