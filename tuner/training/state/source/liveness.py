"""Finds the variables that a running function may still use, and those through which it holds an iterator."""

import dis
import gc
import re
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

_MAX_DEPTH, _MAX_PARTS = 6, 100  # an object with more parts is taken for data
_NEVER_FOLLOWED = ("JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_", "RAISE_", "RERAISE")  # by the next instruction
_ENDS_STATEMENT = ("STORE_", "POP_TOP", "FOR_ITER", "RETURN_")
_LOADS = re.compile("LOAD_(FAST|DEREF|CLOSURE|NAME)|DELETE_FAST")
_READ_ANY_VARIABLE = frozenset(["locals", "vars", "exec"])


def holders(frame: FrameType, is_wanted: Callable[[object], bool]) -> dict[str, object]:
    """Return the frame's variables whose value is a wanted object, or has one inside it."""
    return {name: value for name, value in list(frame.f_locals.items()) if holds(value, is_wanted)}


def is_in_for(frame: FrameType) -> bool:
    """Return whether the frame is fetching an item for a `for` statement."""
    return frame.f_code.co_code[frame.f_lasti] == dis.opmap["FOR_ITER"]


@lru_cache(256)
def offsets(
    code: CodeType, names: frozenset[str], loop_at: int | None = None, *, counts_attributes: bool = True
) -> frozenset[int]:
    """Return the offsets in the bytecode from which it may come to a use of one of the variables.

    The body of the `for` statement at `loop_at` is a use too.
    """
    if not names and loop_at is None:
        return frozenset()
    sources: dict[int, list[int]] = defaultdict(list)
    uses: list[int] = []
    for each, following, targets in _control_flow(code):
        # A frame in a call may stand in the cache entries that follow its instruction.
        for target in targets:
            sources[target] += range(each.offset, following.offset, 2)
        is_attribute = not counts_attributes and following.opname in ("LOAD_ATTR", "LOAD_METHOD")
        if not names.isdisjoint(_loaded(each)[:-1] if is_attribute else _loaded(each)):
            uses.append(each.offset)
        if each.offset == loop_at and each.opname == "FOR_ITER":
            uses += range(each.offset, each.argval, 2)
    live: set[int] = set()
    while uses:
        if (offset := uses.pop()) not in live:
            live.add(offset)
            uses += sources[offset]
    return frozenset(live)


@lru_cache(256)
def in_mid_statement(code: CodeType, names: frozenset[str]) -> frozenset[int]:
    """Return the offsets at which a statement has loaded one of the variables, and has yet to end."""
    found, has_loaded = set(), False
    for each in dis.get_instructions(code):
        if has_loaded:
            found.add(each.offset)
        has_loaded &= not each.opname.startswith(_ENDS_STATEMENT)
        has_loaded |= not names.isdisjoint(_loaded(each))
    return frozenset(found)


def still_read(frame: FrameType, *, loops_again: bool) -> frozenset[str]:
    """Return the variables whose present values the frame may read.

    With `loops_again`, a `for` statement that is fetching an item is taken to get one.
    """
    return _read_from(frame.f_code, frame.f_lasti, loops_again and is_in_for(frame))


@lru_cache(256)
def _read_from(code: CodeType, offset: int, is_past: bool) -> frozenset[str]:
    if not _READ_ANY_VARIABLE.isdisjoint(code.co_names):
        return frozenset([*code.co_varnames, *code.co_cellvars, *code.co_freevars, *code.co_names])
    steps = [(each.offset, _loaded(each), _stored(each), targets) for each, _, targets in _control_flow(code)]
    live: dict[int, frozenset[Any]] = defaultdict(frozenset)
    is_growing = True
    while is_growing:
        is_growing = False
        for at, loaded, stored, targets in reversed(steps):
            found = frozenset(loaded).union(*(live[target] - stored for target in targets))
            is_growing, live[at] = is_growing or found != live[at], found
    start = [at for at, *_ in steps][sum(at <= offset for at, *_ in steps) - 1 + is_past]
    return live[start].union(code.co_cellvars, code.co_freevars)  # another function may read those


@lru_cache(256)
def _control_flow(code: CodeType) -> list[tuple[dis.Instruction, dis.Instruction, list[int]]]:
    """Return each instruction, the one below it, and the offsets that may run next."""
    instructions, handlers = list(dis.get_instructions(code)), dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    found = []
    for each, following in pairwise([*instructions, instructions[-1]._replace(offset=len(code.co_code))]):
        targets = [handler.target for handler in handlers if handler.start <= each.offset < handler.end]
        targets += [each.argval] if each.opcode in dis.hasjrel else []
        targets += [] if each.opname.startswith(_NEVER_FOLLOWED) else [following.offset]
        found.append((each, following, targets))
    return found


def _stored(instruction: dis.Instruction) -> set[object]:
    if not instruction.opname.startswith(("STORE_FAST", "STORE_NAME")):
        return set()
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    return set(names[:1] if "LOAD" in instruction.opname else names)


def _loaded(instruction: dis.Instruction) -> tuple[object, ...]:
    """Return the variables that it loads. From Python 3.13, there can be two."""
    if not _LOADS.search(instruction.opname):
        return ()
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    return names[1:] if "STORE" in instruction.opname else names


def holds(value: object, is_wanted: Callable[[object], bool]) -> bool:
    level = [value]
    for _ in range(_MAX_DEPTH):
        if any(map(is_wanted, level)):
            return True
        level = list({id(part): part for obj in level for part in _parts(obj)}.values())
    return any(map(is_wanted, level))


def _parts(obj: object) -> list[object]:
    kind = type(obj)
    if issubclass(kind, type | ModuleType | FrameType) or str(kind.__module__).startswith("tuner."):
        return []
    parts = [getattr(obj, "__closure__", None)] if kind is FunctionType else gc.get_referents(obj)
    return list(filter(gc.is_tracked, parts)) if len(parts) <= _MAX_PARTS else []
