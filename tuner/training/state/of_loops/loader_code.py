"""What the user's code does to a map-style dataset while it loads samples."""

from collections.abc import Collection
from functools import cache
from types import CodeType, FunctionType
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from tuner.training.reproducibility import seeding
from tuner.training.state import objects
from tuner.training.state.object_graph.holders import Holders
from tuner.training.state.object_graph.roots import Roots
from tuner.training.state.objects import is_a
from tuner.training.state.source import flow, user_code

_LOADING = ("__getitem__", "__getitems__", "__call__", "forward")


def carried_value(roots: Roots, loader: DataLoader[Any]) -> str | None:
    """Return a private generator or a counter through which one sample depends on those loaded before it.

    The code must show it, since it may change only in the loader's processes.
    """
    if isinstance(loader.dataset, IterableDataset):  # every worker reads the whole of a stream
        return None
    holders = Holders(roots, only=[loader.dataset, loader.collate_fn])
    generators, numbers = set(), set()
    for holder in holders.by_path.values():
        for name, value in holder.table.items():
            if is_a(value, (*objects.GENERATORS, int, float)) and holder.has_state_in(name):
                if not is_a(value, objects.GENERATORS):
                    numbers.add(holder.key(name))
                elif holder.is_users:
                    generators.add(holder.key(name))
                elif value not in seeding.torch_generators():
                    return f"{type(holder.owner).__name__}.{name}"
    collate = getattr(getattr(loader.collate_fn, "__func__", None), "__code__", None)
    named = {name for code in holders.codes for name in code.co_names}
    called_by_libraries = [
        code
        for code in holders.codes
        if code.co_name in _LOADING or code is collate or not (_is_method(code) or code.co_name in named)
    ]
    found = flow.Flow(_with_callees(called_by_libraries, holders.codes), generators, numbers).found
    return found[0].name.lstrip(".") if found else None


def caches(dataset: object) -> set[str]:
    """Return the attributes that the dataset fills as it loads. A new process fills them again."""
    if isinstance(dataset, IterableDataset) or not objects.is_users(dataset):
        return set()
    kind: type = type(dataset)
    own = objects.fields(dataset)
    return {name for name in _filled_by(kind) if not is_a(own.get(name), (*objects.GENERATORS, int, float))}


@cache
def _filled_by(kind: type) -> set[str]:
    bases = (base for base in kind.__mro__ if user_code.is_users(base.__module__))
    methods = [each.__code__ for base in bases for each in vars(base).values() if is_a(each, FunctionType)]
    loading = _with_callees([code for code in methods if code.co_name in _LOADING], methods)
    functions = filter(None, map(user_code.definition, loading))
    return {key[1:] for function in functions for key in flow.written(function) if key.startswith(".")}


def _with_callees(first: list[CodeType], codes: Collection[CodeType]) -> list[CodeType]:
    found = list(first)
    for caller in found:
        names = {name for each in user_code.nested(caller) for name in (*each.co_names, *each.co_freevars)}
        found += [code for code in codes if code.co_name in names - {"__init__"} and code not in found]
    return found


def _is_method(code: CodeType) -> bool:
    return "." in code.co_qualname.rpartition("<locals>.")[2]
