"""Records where the values of one step come from, and which of them reach the trial's result.

The interpreter goes through the step's code once, and writes each assignment to a `Memory`. Reading a place
gives every write that may be the latest. If there may be none, it also gives the value of an earlier step.
"""

import ast
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple

from tuner.training.untracked import objects

UNKNOWN: Any = type("Unknown", (), {})()

# One of the conditions in a fact is true.
Fact = frozenset[str]
ENDS_EPOCH, IS_LAST = Fact({"True ends_epoch"}), Fact({"True is_last"})
_STEP_FLAGS = ("ends_epoch", "is_last")


@dataclass(frozen=True)
class Place:
    """A variable, an attribute or item of a live object, or all the contents of an object.

    A place without `read` exists only during a step. `owner` is the object that holds it, or whose contents
    it is.
    """

    key: Hashable
    name: str = field(compare=False)
    read: Callable[[], Any] | None = field(default=None, compare=False)
    owner: Any = field(default=UNKNOWN, compare=False)
    owner_name: str = field(default="", compare=False)
    is_contents: bool = field(default=False, compare=False)


class Origin(Enum):
    EARLIER_STEP = auto()
    EARLIER_SHARD = auto()  # of the same shard loop
    LAST_SHARD = auto()  # of a shard loop that has ended
    SHARD_DATA = auto()


class Source(NamedTuple):
    origin: Origin
    place: Place


class Sink(Enum):
    RESULT = auto()  # reports, files and tracked values, for which only the first worker counts
    TRAINING = auto()  # what must be the same on every worker
    DATA = auto()  # the loader's batches


@dataclass(frozen=True, eq=False)
class Value:
    """`obj` is the live object, if that is known. A change to the value in place changes its `views`."""

    sources: frozenset[Source] = frozenset()
    obj: Any = UNKNOWN
    name: str = ""
    views: frozenset[Place] = frozenset()
    is_time: bool = False

    def plus(self, sources: Iterable[Source]) -> "Value":
        return replace(self, sources=self.sources.union(sources))


class Shard(NamedTuple):
    loop: object
    number: int


@dataclass(frozen=True)
class Context:
    """What is known about the statement that is being interpreted."""

    facts: frozenset[Fact] = frozenset()
    control: frozenset[Source] = frozenset()  # these decide whether it runs
    is_optional: bool = False  # a setting decides whether it runs, so it may never do so
    shard: Shard | None = None
    loads_data: bool = False


class Write(NamedTuple):
    value: Value
    context: Context
    replaces: bool  # and does not only add to what was there


class Memory:
    def __init__(self) -> None:
        self.context = Context()
        self.writes: dict[Place, list[Write]] = defaultdict(list)
        self.step_writes: dict[Place, list[Write]] = {}  # without those after the loop
        self.parts: dict[Place, set[Place]] = defaultdict(set)  # those of an object that the code names
        self._sinks: dict[Sink, set[Source]] = defaultdict(set)

    def write(self, place: Place, value: Value, *, replaces: bool = True) -> None:
        self.writes[place].append(Write(value.plus(self.context.control), self.context, replaces))

    def read(self, place: Place) -> Value:
        written, is_complete = self.written(place)
        if is_complete or place.read is None:
            return merge(written)
        earlier = Value() if place.is_contents else live(place.read(), place.name)
        return merge([*written, earlier.plus([Source(Origin.EARLIER_STEP, place)])])

    def written(self, place: Place, since: int = 0) -> tuple[list[Value], bool]:
        """Return the values that this step may have left in the place, and whether it must have left one."""
        values, here = [], self.context
        for value, there, replaces in reversed(self.writes.get(place, [])[since:]):
            origins = []
            if there.shard and here.shard and there.shard.loop is here.shard.loop:
                origins = [Origin.EARLIER_SHARD] if there.shard != here.shard else []
            elif there.shard and any(source.origin is Origin.SHARD_DATA for source in value.sources):
                origins = [Origin.LAST_SHARD]
            values.append(value.plus(Source(origin, place) for origin in origins) if origins else value)
            if replaces and all(any(known <= fact for known in here.facts) for fact in there.facts):
                return values, True
        return values, False

    def sources(self, value: Value) -> frozenset[Source]:
        """Return the sources of the value and of all that it holds."""
        found, seen = set(value.sources), set(value.views)
        for view in value.views:
            found |= self.read(view).sources
        queue = list(value.views)
        while queue:
            for part in self.parts.get(queue.pop(), set()) - seen:
                seen.add(part)
                queue.append(part)
                found |= self.read(part).sources if part in self.writes else set()
        return frozenset(found)

    def reach(self, sink: Sink, sources: Iterable[Source]) -> None:
        self._sinks[sink].update(sources, self.context.control)

    def end_step(self) -> None:
        self.step_writes = {place: list(writes) for place, writes in self.writes.items()}

    def reaching(self, sink: Sink) -> set[Source]:
        """Return the sources that reach the sink, in this step or through later ones. Timers are left out."""
        found: set[Source] = set()
        queue = list(self._sinks[sink])
        while queue:
            source = queue.pop()
            values = [write.value for write in self.step_writes.get(source.place, ())]
            if source not in found and not any(value.is_time for value in values):
                found.add(source)
                if source.origin is Origin.EARLIER_STEP:
                    queue += [earlier for value in values for earlier in value.sources]
        return found


def contents(obj: Any, name: str) -> Place:
    return Place(id(obj), name, lambda: obj, obj, name, is_contents=True)


def live(obj: Any, name: str = "") -> Value:
    is_constant = obj is UNKNOWN or objects.is_a(obj, (*objects.SCALARS, *objects.CODE))
    return Value(obj=obj, name=name, views=frozenset() if is_constant else frozenset([contents(obj, name)]))


def merge(values: list[Value]) -> Value:
    """Return a value that may be any of these."""
    if len(values) < 2:
        return values[0] if values else Value()
    known = [value for value in values if value.obj is not None] or values
    return Value(
        frozenset().union(*(value.sources for value in values)),
        known[0].obj if all(value.obj is known[0].obj for value in known) else UNKNOWN,
        known[0].name,
        frozenset().union(*(value.views for value in values)),
        any(value.is_time for value in values),
    )


def facts(test: ast.expr, outcome: bool) -> frozenset[Fact]:
    """Return what is known once the test has had this outcome."""
    match test:
        case ast.Constant(constant) if bool(constant) == outcome:
            return frozenset()
        case ast.UnaryOp(ast.Not(), operand):
            return facts(operand, not outcome)
        case ast.BoolOp(operator, operands) if isinstance(operator, ast.And) == outcome:
            return frozenset().union(*(facts(operand, outcome) for operand in operands))
        case ast.BoolOp(_, operands):
            return frozenset([Fact(_condition(operand, outcome) for operand in operands)])
    return frozenset([Fact([_condition(test, outcome)])])


def _condition(test: ast.expr, outcome: bool) -> str:
    if isinstance(test, ast.Attribute) and test.attr in _STEP_FLAGS:
        return f"{outcome} {test.attr}"
    # Two calls with the same text may return different values.
    has_call = any(isinstance(node, ast.Call) for node in ast.walk(test))
    return f"{outcome} {id(test) if has_call else ast.dump(test)}"
