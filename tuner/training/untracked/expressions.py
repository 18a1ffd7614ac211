"""Interprets expressions, and follows calls into the user's own functions."""

import ast
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import FunctionType, MethodType, ModuleType
from typing import Any

from torch import nn

from tuner.training.untracked import objects, places, user_code
from tuner.training.untracked.effects import Effects
from tuner.training.untracked.flow import UNKNOWN, Place, Value, contents, live, merge
from tuner.training.untracked.objects import is_a
from tuner.training.untracked.places import Frames, Routine, Scope

_MAX_DEPTH = 12
_MAX_SECONDS = 2.0  # of processor time. An ordinary loop takes milliseconds
# A library calls these methods of the user's objects that it holds.
_CALLED = ("forward", "__call__")
INDEXING = ("__getitem__", "__getitems__", *_CALLED)
STREAMING = ("set_epoch", "__iter__", *INDEXING)


class Expressions(ABC):
    def __init__(self, effects: Effects, frames: Frames) -> None:
        self._effects, self._memory, self._frames = effects, effects.memory, frames
        self._scope = Scope({}, {})
        self._known: dict[ast.AST, Value] = {}  # the results of calls that are under way
        self._calls: list[tuple[Any, int]] = []
        self._inner_results: dict[Any, Value] = {}
        self._deadline = time.thread_time() + _MAX_SECONDS

    @abstractmethod
    def _run_function(self, definition: user_code.Definition) -> Value:
        """Interpret the body in the present scope, and return what it returns or yields."""

    @abstractmethod
    def _yield(self, value: Value) -> None: ...

    @abstractmethod
    def _comprehend(self, node: ast.expr, loops: list[ast.comprehension], items: list[ast.expr]) -> Value: ...

    def evaluate(self, node: ast.AST | None, is_statement: bool = False) -> Value:
        if time.thread_time() > self._deadline:
            raise user_code.Unreadable("it is too large")
        match node:
            case None:
                return Value()
            case _ if node in self._known:
                return self._known[node]
            case ast.Constant(constant):
                return Value(obj=constant)
            case ast.Name(name):
                return self._memory.read(self._scope.place(name))
            case ast.Attribute(base, name):
                return self._attribute(self.evaluate(base), name)
            case ast.Subscript(base, index):
                whole, key = self.evaluate(base), self.evaluate(index)
                if isinstance(index, ast.Constant) and (place := places.item_place(whole, key.obj)):
                    return self._effects.read_part(whole, place)
                return self.part_of(whole).plus(self._memory.sources(key))
            case ast.Call():
                return self._call(node, is_statement)
            case ast.Lambda():
                return Value(obj=Routine(node, self._scope))
            case ast.NamedExpr(target, source):
                self.assign(target, value := self.evaluate(source))
                return value
            case ast.Yield(source) | ast.YieldFrom(source):
                self._yield(self.evaluate(source))
                return Value()
            case ast.ListComp(item, loops) | ast.SetComp(item, loops) | ast.GeneratorExp(item, loops):
                return self._comprehend(node, loops, [item])
            case ast.DictComp(key_item, item, loops):
                return self._comprehend(node, loops, [key_item, item])
        operands = [self.evaluate(part) for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        is_time = any(operand.is_time for operand in operands)
        if is_time and isinstance(node, ast.BinOp):  # no run repeats it, so its other sources do not matter
            return Value(is_time=True)
        holds = isinstance(node, ast.Tuple | ast.List | ast.IfExp | ast.Starred)
        views = frozenset().union(*(operand.views for operand in operands if holds))
        is_time = is_time and isinstance(node, ast.IfExp | ast.UnaryOp)
        return Value(frozenset().union(*map(self._memory.sources, operands)), views=views, is_time=is_time)

    def assign(self, target: ast.expr, value: Value) -> None:
        if value.obj is UNKNOWN and isinstance(target, ast.Name):
            value = replace(value, views=value.views | {Place(object(), target.id, is_contents=True)})
        match target:
            case ast.Name(name):
                self._memory.write(self._scope.place(name), value)
            case ast.Tuple(targets) | ast.List(targets):
                for each in targets:
                    self.assign(each, self.part_of(value))
            case ast.Starred(inner):
                self.assign(inner, value)
            case ast.Attribute(base, name):
                whole = self.evaluate(base)
                self._store(whole, places.attribute_place(whole, name), value)
            case ast.Subscript(base, index):
                whole, key = self.evaluate(base), self.evaluate(index)
                place = places.item_place(whole, key.obj) if isinstance(index, ast.Constant) else None
                self._store(whole, place, value.plus(self._memory.sources(key)))

    def part_of(self, whole: Value) -> Value:
        """Return some item or attribute of the value."""
        if objects.is_output(whole.obj):
            return Value(whole.sources, print)
        return Value(self._memory.sources(whole), views=whole.views, is_time=whole.is_time)

    def run_inner_code(self, holder: Value, methods: Sequence[str]) -> Value:
        """Interpret the user's functions, and these methods of the user's objects, that a library holds."""
        results = []
        for view in (view for view in holder.views if view.read):
            if (key := (view, self._memory.context.shard)) not in self._inner_results:
                self._inner_results[key] = Value()
                self._inner_results[key] = merge(self._run_inside(view, methods))
            results.append(self._inner_results[key])
        return merge(results)

    def _run_inside(self, view: Place, methods: Sequence[str]) -> list[Value]:
        results = []
        for path, obj, _ in objects.walk(view.name, view.owner):
            candidates = [live(obj, path)] if is_a(obj, (FunctionType, MethodType)) else []
            if objects.is_users(obj):
                candidates = [self._attribute(live(obj, path), method) for method in methods]
            elif is_a(obj, objects.GENERATORS) and self._memory.context.loads_data:
                results.append(self._effects.call("draw", live(obj, path), [], is_statement=False))
            for routine in filter(None, map(self._frames.routine, candidates)):
                results.append(Value(self._memory.sources(self._inline(routine, [], {}))))
        return results

    def _store(self, whole: Value, place: Place | None, value: Value) -> None:
        if place:
            self._effects.write_part(whole, place, value)
        else:
            self._effects.change(whole, self._memory.sources(value), is_time=value.is_time)

    def _attribute(self, base: Value, name: str) -> Value:
        if place := places.attribute_place(base, name):
            if is_a(base.obj, ModuleType) and not user_code.is_users(base.obj.__name__):
                found = vars(base.obj).get(name, UNKNOWN)
                is_code = is_a(found, objects.CODE) or objects.is_output(found)
                return Value(obj=found if is_code else base.obj)
            return self._effects.read_part(base, place)
        return self._method(base, places.static_attribute(base.obj, name)) or self.part_of(base)

    def _method(self, receiver: Value, member: Any) -> Value | None:
        """Return the user's method, bound to the receiver, or the value of the user's property."""
        is_static = is_a(member, staticmethod) or (is_a(receiver.obj, type) and not is_a(member, classmethod))
        function = member.fget if is_a(member, property) else getattr(member, "__func__", member)
        if not is_a(function, FunctionType) or not (routine := self._frames.routine(live(function))):
            return None
        routine = replace(routine, receiver=None if is_static else receiver)
        return self._inline(routine, [], {}) if is_a(member, property) else Value(receiver.sources, routine)

    def _call(self, node: ast.Call, is_statement: bool) -> Value:
        name, subject, callee = self._callee(node.func)
        arguments = [self.evaluate(argument) for argument in node.args]
        named = {keyword.arg: self.evaluate(keyword.value) for keyword in node.keywords}
        if routine := self._frames.routine(callee):
            is_spread = None in named or any(isinstance(argument, ast.Starred) for argument in node.args)
            if is_spread:
                return self._inline(routine, [], {}, rest=merge([*arguments, *named.values()]))
            return self._inline(routine, arguments, named).plus(callee.sources)
        arguments = [self._as_argument(argument) for argument in (*arguments, *named.values())]
        if callee is subject or is_a(callee.obj, nn.Module) or name in _CALLED:
            inner = self.run_inner_code(subject, _CALLED)
            arguments += [inner] if inner.sources else []
        return self._effects.call(name, subject, arguments, is_statement)

    def _callee(self, node: ast.expr) -> tuple[str, Value, Value]:
        """Return the function's name, the object that the call may change, and the function."""
        if not isinstance(node, ast.Attribute):
            callee = self.evaluate(node)
            return getattr(node, "id", ""), callee, callee
        if isinstance(node.value, ast.Call) and getattr(node.value.func, "id", "") == "super":
            receiver = self._memory.read(self._scope.place("self"))
            child = self._memory.read(self._scope.place("__class__")).obj
            parents = child.__mro__[1:] if is_a(child, type) else ()
            member = next((vars(each)[node.attr] for each in parents if node.attr in vars(each)), None)
            # A library's method gets the object, but reads none of the attributes that the user has added.
            return node.attr, Value(), self._method(receiver, member) or Value()
        subject = self.evaluate(node.value)
        callee = self._attribute(subject, node.attr)
        is_stored = callee.obj is not UNKNOWN and not is_a(callee.obj, Routine)
        return node.attr, callee if is_stored else subject, callee

    def _as_argument(self, value: Value) -> Value:
        """A library that is given a function may call it."""
        is_function = is_a(value.obj, (Routine, FunctionType, MethodType))
        routine = self._frames.routine(value) if is_function else None
        return Value(self._memory.sources(self._inline(routine, [], {}))) if routine else value

    def _inline(
        self,
        routine: Routine,
        arguments: Sequence[Value],
        named: Mapping[str | None, Value],
        rest: Value | None = None,
    ) -> Value:
        """Parameters that get no argument get `rest`."""
        definition, receiver = routine.definition, routine.receiver
        arguments = [receiver, *arguments] if receiver else arguments
        call = (definition, id(receiver and receiver.obj))
        if call in self._calls or len(self._calls) >= _MAX_DEPTH:
            return Value(frozenset().union(*map(self._memory.sources, [*arguments, *named.values()])))
        names = user_code.parameters(definition)
        every = [each.arg for each in ast.walk(definition.args) if isinstance(each, ast.arg)]
        spare = [*arguments[len(names) :], *(value for name, value in named.items() if name not in every)]
        given = dict(named) | dict(zip(names, arguments, strict=False))
        outer, self._scope = self._scope, routine.scope.inner(user_code.local_names(definition))
        self._calls.append(call)
        for name in every:
            value = given.get(name) or self.part_of(merge([*spare, rest or Value()]))
            if receiver and value is receiver and receiver.obj is not UNKNOWN:
                value = replace(value, views=frozenset([contents(value.obj, value.name)]))
            self.assign(ast.Name(name), value)
        result = self._run_function(definition)
        self._calls.pop()
        self._scope = outer
        return result
