"""What reading and changing objects, and calling libraries, does to the flow of values."""

from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

from torch import nn

from tuner.training.state.tracking import Tracked
from tuner.training.untracked import objects
from tuner.training.untracked.flow import UNKNOWN, Memory, Place, Sink, Source, Value
from tuner.training.untracked.objects import is_a

_CLOCKS = {"time", "time_ns", "perf_counter", "perf_counter_ns", "monotonic", "monotonic_ns", "process_time"}
_CLOCKS |= {"default_timer", "now", "utcnow", "elapsed_time"}
# The results of these share memory with their object or arguments.
_VIEWS = {"parameters", "modules", "children", "buffers", "state_dict", "get_submodule", "get_parameter"}
_VIEWS |= {"named_parameters", "named_modules", "named_children", "named_buffers"}
_VIEWS |= {"values", "items", "get", "setdefault", "detach", "view", "reshape", "flatten", "numpy", "to"}
_VIEWS |= {
    "zip",
    "enumerate",
    "list",
    "tuple",
    "dict",
    "reversed",
    "sorted",
    "iter",
    "next",
    "chain",
    "filter",
}
_VIEWS |= {"getattr", "vars", "super", "partial"}
# After these, the object no longer depends on what it held before.
_RESETS = {"reset", "clear", "zero_", "fill_", "copy_", "seed", "manual_seed", "load_state_dict"}
# These put their arguments in the object, and do not change them.
_ADDS = {"append", "appendleft", "extend", "add", "insert", "setdefault", "update", "write", "writerow"}
_SAVES = {"save", "savez", "savez_compressed", "savetxt", "dump", "save_file"}
_MAX_SEARCHED = 30


class Effects:
    def __init__(self, memory: Memory, tracked: Tracked) -> None:
        self.memory = memory
        self.tracked_sinks = _sinks(tracked)

    def read_part(self, base: Value, place: Place) -> Value:
        """Read an attribute or an item of a live object."""
        memory, value = self.memory, self.memory.read(place)
        for view in base.views:
            value = value.plus(source for each in memory.written(view)[0] for source in each.sources)
        if self._add_part(base, place):
            memory.parts[place].update(value.views)
        return value.plus(base.sources)

    def write_part(self, base: Value, place: Place, value: Value) -> None:
        self.memory.write(place, value)
        if self._add_part(base, place) and (sink := self.tracked_sinks.get(id(base.obj))):
            self.memory.reach(sink, self.memory.sources(value))

    def change(self, target: Value, sources: frozenset[Source], *, is_time: bool = False) -> None:
        """The target is changed in place, in a way that depends on the sources."""
        for view in target.views:
            self.memory.write(view, Value(sources, is_time=is_time), replaces=False)
            if sink := self._sink_of(view.owner):
                self.memory.reach(sink, sources | self.memory.sources(target))

    def call(self, name: str, subject: Value, arguments: Sequence[Value], is_statement: bool) -> Value:
        """Call a library's function or a callable object, which is the subject, or the subject's method."""
        memory, obj = self.memory, subject.obj
        if (
            name in _CLOCKS
            and not is_a(obj, objects.CONTAINERS)
            and (name == "elapsed_time" or not arguments)
        ):
            return Value(is_time=True)
        given = frozenset().union(*map(memory.sources, arguments))
        is_time = bool(arguments) and all(each.is_time or not memory.sources(each) for each in arguments)
        is_time = (is_time and any(each.is_time for each in arguments)) or subject.is_time
        if objects.is_output(obj):
            return Value(given, print)
        if (result := self._call_trial(name, subject, given)) is not None:
            return result
        if name in _RESETS and len(subject.views) == 1 and subject.obj is not UNKNOWN:
            (view,) = subject.views
            memory.write(view, Value(given))
            if sink := self.tracked_sinks.get(id(view.owner)):
                memory.reach(sink, given)
            return subject
        sources = given | memory.sources(subject)
        is_function = is_a(obj, (*objects.CODE, ModuleType))
        if is_statement and is_function and arguments:
            memory.reach(Sink.RESULT, sources)
        if is_statement or (name.endswith("_") and not name.endswith("__")):
            self.change(subject, given, is_time=is_time)
            keeps_arguments = name in _SAVES or name in _ADDS or name.endswith("_")
            for argument in arguments[:1] if is_function and name not in _SAVES else ():
                self.change(argument, sources)
            for argument in () if is_function or keeps_arguments else arguments:
                self.change(argument, sources)
        else:
            self._may_advance([subject, *filter(_is_used_up, arguments)])
        shares = name in _VIEWS or name.endswith("_")
        views = subject.views.union(*(each.views for each in arguments if is_function)) if shares else ()
        is_time = is_time or any(each.is_time for view in subject.views for each in memory.written(view)[0])
        return Value(sources, views=frozenset(views), is_time=is_time)

    def _add_part(self, base: Value, place: Place) -> bool:
        """Return False for the user's modules, whose attributes only the user's own code reads."""
        if objects.is_users(base.obj) and is_a(base.obj, nn.Module):
            return False
        for view in base.views:
            self.memory.parts[view].add(place)
        return True

    def _call_trial(self, name: str, subject: Value, given: frozenset[Source]) -> Value | None:
        """Return None unless this is a call of the trial, or of a step, which is never a live object."""
        is_trial = type(subject.obj).__module__ == "tuner.training.trial"
        if name == "backward" and subject.obj is UNKNOWN:
            self.memory.reach(Sink.TRAINING, given)
        elif (name == "record" and subject.obj is UNKNOWN) or (is_trial and name != "evaluate"):
            self.memory.reach(Sink.RESULT, given)
        elif is_trial:
            self.memory.reach(Sink.TRAINING, ())  # all workers must evaluate, or none
        else:
            return None
        return Value(given)

    def _may_advance(self, values: Iterable[Value]) -> None:
        """A call may change a live object's own state, such as that of a generator. The watcher finds out."""
        for value in values:
            is_live = value.obj is not UNKNOWN and not is_a(value.obj, objects.CONTAINERS)
            if is_live and id(value.obj) not in self.tracked_sinks:
                for view in value.views:
                    self.memory.write(view, Value(), replaces=False)

    def _sink_of(self, obj: Any) -> Sink | None:
        """A scheduler that is not tracked still changes the tracked optimizer that it holds."""
        if obj is UNKNOWN or id(obj) in self.tracked_sinks:
            return self.tracked_sinks.get(id(obj))
        near = zip(range(_MAX_SEARCHED), objects.walk("", obj), strict=False)
        holds_tracked = any(self.tracked_sinks.get(id(part)) is Sink.TRAINING for _, (_, part, _) in near)
        return Sink.TRAINING if holds_tracked else None


def _is_used_up(value: Value) -> bool:
    return is_a(value.obj, objects.GENERATORS) or hasattr(type(value.obj), "__next__")


def _sinks(tracked: Tracked) -> dict[int, Sink]:
    values = [tracked.state, *vars(tracked.state).values()]
    shared: list[Any] = [*tracked.stateful.values(), *tracked.layers, *tracked.parameters()]
    shared += [buffer for layer in tracked.layers for buffer in layer._buffers.values()]
    for optimizer in tracked.optimizers:
        shared += [optimizer, optimizer.state, optimizer.param_groups, *optimizer.param_groups]
    kinds = [(values, Sink.RESULT), (shared, Sink.TRAINING)]
    return {id(obj): sink for group, sink in kinds for obj in group if not is_a(obj, objects.SCALARS)}
