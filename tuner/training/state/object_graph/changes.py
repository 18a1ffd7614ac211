"""Finds what has changed in the holders since some moment, to undo it or to repeat it in another process."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from tuner.training.state import objects
from tuner.training.state.object_graph import contents
from tuner.training.state.object_graph.contents import Contents
from tuner.training.state.object_graph.holders import SCALARS, WRAPPERS, Holder, Holders
from tuner.training.state.objects import is_a

Address = tuple[Any, ...]  # a holder's path, an attribute's name, and the keys that lead on from its value

_ABSENT = object()
_LEAVES = (*SCALARS, *WRAPPERS, *objects.CODE, frozenset)
_PLAIN_LEVELS, _PLAIN_ITEMS = 3, 64
_NOT_ENTERED = (Tensor, np.ndarray, set, *objects.GENERATORS)


class Kind(Enum):
    SET = auto()
    DELETE = auto()
    REPLACE = auto()  # the contents of `target`
    APPEND = auto()


class Change(NamedTuple):
    kind: Kind
    holder: str
    name: str
    value: Any = None
    target: Any = None
    key: tuple[Any, ...] = ()  # for APPEND to a dict's new list
    start: int = 0  # for APPEND


class Depth(NamedTuple):
    """How closely containers are watched."""

    copied_items: int
    entered_items: int
    copied_tensor_elements: int  # only a tensor that is copied can be restored
    hashed_bytes: int  # of an array. A larger one is sampled.


FOR_EVERY_STEP, FOR_CHECKPOINTS = Depth(5000, 64, 2**16, 0), Depth(1_000_000, 2000, 2**8, 2**63)
_FOR_DATASETS = Depth(1_000_000, 64, 2**16, 2**22)  # at most


@dataclass
class Found:
    changes: list[Change] = field(default_factory=list)
    rebound: list[tuple[Holder, str]] = field(default_factory=list)
    edited: list[tuple[Holder, str, Contents]] = field(default_factory=list)


class Baseline:
    """The holders' state when it was made, or when changes were last accepted."""

    def __init__(self, holders: Holders, depth: Depth) -> None:
        self._holders, self._depth = holders, depth
        self._tables = {holder: dict(holder.table) for holder in holders.by_path.values()}
        self._contents: dict[tuple[Holder, str], dict[Address, Contents]] = {}
        data_first = sorted(self._tables, key=lambda holder: not holder.is_data)
        self._note_contents((holder, name) for holder in data_first for name in self._tables[holder])

    def addresses(self) -> dict[int, Address]:
        """Return where each mutable value was, by its id. Another process has its own copy there."""
        return {id(c.obj): address for each in self._contents.values() for address, c in each.items()}

    def plain_value(self, path: str, name: str) -> Any:
        """Return an attribute as it was, reduced to its numbers and texts and small containers of them."""
        holder = self._holders.by_path[path]
        copies = {id(part.obj): part.copy for part in self._contents.get((holder, name), {}).values()}
        return _plain(self._tables[holder].get(name, {}), copies, _PLAIN_LEVELS)

    def compare(self) -> Found:
        found = Found()
        for holder, old in self._tables.items():
            table = holder.table
            if len(table) != len(old) or not contents.are_identical(table.values(), old.values()):
                self._compare_table(holder, old, found)
        has_changed: dict[Contents, bool] = {}
        for (holder, name), parts in self._contents.items():
            for part in parts.values():
                if part not in has_changed:
                    has_changed[part] = part.has_changed()
                    found.changes += _edits(holder, name, part) if has_changed[part] else []
                if has_changed[part]:
                    found.edited.append((holder, name, part))
        return found

    def accept(self, found: Found) -> None:
        for holder in {holder for holder, _ in found.rebound}:
            self._tables[holder] = dict(holder.table)
        self._note_contents({*found.rebound, *(each[:2] for each in found.edited)})

    def undo(self) -> None:
        """A value that was too large to copy stays as it is, and goes on counting as changed."""
        found = self.compare()
        for holder, name in found.rebound:
            old = self._tables[holder].get(name, _ABSENT)
            holder.delete(name) if old is _ABSENT else holder.set(name, old)
        for _, _, part in found.edited:
            part.undo()

    def _compare_table(self, holder: Holder, old: dict[str, Any], found: Found) -> None:
        now, kept = dict(holder.table), []
        for name in [name for name in now | old if now.get(name, _ABSENT) is not old.get(name, _ABSENT)]:
            value = now.get(name, _ABSENT)
            if holder.has_state_in(name) and self._is_state(holder, old.get(name), value):
                kept.append(name)
                kind, value = (Kind.DELETE, None) if value is _ABSENT else (Kind.SET, value)
                found.changes.append(Change(kind, holder.path, name, value))
        found.rebound += [(holder, name) for name in kept]
        # The other changes are accepted, so that the next comparison is quick.
        before = {name: old[name] for name in kept if name in old}
        self._tables[holder] = {name: now[name] for name in now if name not in kept or name in old} | before

    def _is_state(self, holder: Holder, old: Any, value: Any) -> bool:
        """An attribute that was None and now holds a file or the like is taken to be set at its first use."""
        if self._is_named(value) or not self._is_opaque(value):
            return True
        is_needed = holder.has_variables or old is not None or objects.is_bar(value)
        return is_needed and holder.is_users and not self._holders.roots.remakes_opaque

    def _is_named(self, value: Any) -> bool:
        return id(value) in self._holders.names

    def _is_opaque(self, value: Any) -> bool:
        return not is_a(value, SCALARS) and self._holders.is_opaque(value)

    def _note_contents(self, attributes: Iterable[tuple[Holder, str]]) -> None:
        known: dict[int, Contents] = {}
        for holder, name in attributes:
            self._contents.pop((holder, name), None)
            value = self._tables[holder].get(name)
            if not holder.has_state_in(name) or is_a(value, _LEAVES):
                continue
            depth = Depth(*map(min, self._depth, _FOR_DATASETS)) if holder.is_data else self._depth
            for address, obj in self._mutable_parts((holder.path, name), value, depth.entered_items):
                if id(obj) not in known:
                    limits = depth.copied_items, depth.copied_tensor_elements, depth.hashed_bytes
                    known[id(obj)] = Contents(obj, *limits)
                self._contents.setdefault((holder, name), {})[address] = known[id(obj)]

    def _mutable_parts(self, address: Address, root: Any, most: int) -> Iterator[tuple[Address, Any]]:
        queue, seen = deque([(address, root)]), set[int]()
        while queue and len(seen) < 16 * most:
            address, obj = queue.popleft()
            if is_a(obj, _LEAVES) or id(obj) in seen or self._is_named(obj) or self._is_opaque(obj):
                continue
            seen.add(id(obj))
            is_sequence = is_a(obj, (list, tuple, deque))
            if is_a(obj, (list, deque, dict, *_NOT_ENTERED)) or (not is_sequence and objects.fields(obj)):
                yield address, obj
            items = () if is_a(obj, _NOT_ENTERED) else obj if is_sequence else contents.table_of(obj)
            if len(items) <= most:
                pairs = enumerate(items) if is_sequence else dict(items).items()
                queue.extend(((*address, key), item) for key, item in pairs if not is_a(item, _LEAVES))


def look_up(holders: Holders, address: Address) -> Any:
    obj = holders.by_path[address[0]].table[address[1]]
    for key in address[2:]:
        obj = obj[key] if is_a(obj, (list, tuple, deque)) else contents.table_of(obj)[key]
    return obj


def apply(holders: Holders, changes: Iterable[Change]) -> None:
    for change in changes:
        if change.kind is Kind.SET:
            holders.by_path[change.holder].set(change.name, change.value)
        elif change.kind is Kind.DELETE:
            holders.by_path[change.holder].delete(change.name)
        elif change.kind is Kind.REPLACE:
            contents.restore(change.target, change.value)
        else:
            sequence = change.target.setdefault(change.key[0], []) if change.key else change.target
            contents.truncate(sequence, change.start)
            sequence.extend(change.value)


def _plain(value: Any, copies: dict[int, Any], levels: int) -> Any:
    """Anything else becomes an empty dict."""
    if is_a(value, (int, float, str)):
        return value
    content = value if is_a(value, tuple) else copies.get(id(value))
    if is_a(content, Tensor) and levels == _PLAIN_LEVELS:
        return content
    if not levels or not is_a(value, (list, tuple, dict)) or content is None or len(content) > _PLAIN_ITEMS:
        return {}
    items = content.items() if is_a(value, dict) else enumerate(content)
    return {key: _plain(item, copies, levels - 1) for key, item in items if type(key) in (int, str)}


def _edits(holder: Holder, name: str, part: Contents) -> list[Change]:
    if appended := part.appended():
        return [Change(Kind.APPEND, holder.path, name, new, part.obj, key, at) for key, at, new in appended]
    return [Change(Kind.REPLACE, holder.path, name, part.now(), part.obj)]
