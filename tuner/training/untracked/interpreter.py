"""Interprets one step of the user's loop and the code after it, without running them."""

import ast
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from tuner.training.untracked import flow, user_code
from tuner.training.untracked.effects import Effects
from tuner.training.untracked.expressions import INDEXING, STREAMING, Expressions
from tuner.training.untracked.flow import UNKNOWN, Fact, Origin, Place, Shard, Sink, Source, Value, merge
from tuner.training.untracked.places import Frames, Routine

_STEP_MEMBERS = {"shards", "backward", "record", "loss", "metrics", "epoch", "ends_epoch", "is_last"}
_SHARD_DATA = Source(Origin.SHARD_DATA, Place("the shard's data", ""))


class Interpreter(Expressions):
    def __init__(self, effects: Effects, frames: Frames) -> None:
        super().__init__(effects, frames)
        self.counters: set[Place] = set()  # loop variables beside the step, such as that of `enumerate`
        self._results: list[Value] = []  # of the function that is being interpreted
        self._exits: list[frozenset[Fact]] | None = None  # in the step loop itself: the facts at each `break`
        self._in_step_loop = False  # and not in a function that it calls

    def run_loader(self, loader: DataLoader[Any], name: str) -> None:
        def load(methods: Sequence[str]) -> None:
            self._memory.reach(Sink.DATA, self.run_inner_code(flow.live(loader, name), methods).sources)

        with self._changed(loads_data=True):
            if isinstance(loader.dataset, IterableDataset):  # every worker reads the whole of a stream
                load(STREAMING)
            else:
                self._for_each_shard(lambda: load(INDEXING))

    def run_frames(self, frames: Sequence[FrameType], last_step: frozenset[Fact]) -> None:
        """Interpret each frame from the statement that it is in. `last_step` is true of the loop's last."""
        returned = None
        for frame in frames:
            if (definition := user_code.definition(frame.f_code)) is None:
                raise user_code.Unreadable(f"the source of {frame.f_code.co_qualname} was not found")
            self._scope, self._results = self._frames.scope(frame), []
            if returned and (call := _running_call(definition, frame)):
                self._known[call] = returned
            if isinstance(definition, ast.Lambda):
                self._results.append(self.evaluate(definition.body))
            else:
                self._run_from(list(_path_to(definition.body, frame.f_lineno)), last_step)
            returned = merge(self._results)

    def _run_from(self, path: list[tuple[list[ast.stmt], int]], last_step: frozenset[Fact]) -> None:
        """`path` holds the block and index of each statement around the running one, the outermost first."""
        loops = [
            depth for depth, (block, at) in enumerate(path) if isinstance(block[at], ast.For | ast.While)
        ]
        start, exits = self._memory.context, [self._memory.context.facts]
        block, at = path[loops[-1] if loops else -1]
        if isinstance(loop := block[at], ast.For | ast.While):
            del path[loops[-1] + 1 :]
            exits = self._run_step(loop, last_step)
        else:
            self._run(block[at])
        for facts in exits:
            self._memory.context = replace(start, facts=facts)
            for depth, (block, at) in reversed(list(enumerate(path))):
                if depth in loops[:-1]:  # a loop around the step loop goes on with its own variables
                    self._block(getattr(block[at], "body", []))
                if not self._block(block[at + 1 :]):
                    break
        self._memory.context = replace(start, facts=frozenset.intersection(*exits))

    def _run_step(self, loop: ast.For | ast.While, last_step: frozenset[Fact]) -> list[frozenset[Fact]]:
        """Return what is known after each way of leaving the loop."""
        exits: list[frozenset[Fact]] = []
        self._exits, self._in_step_loop = exits, True
        if isinstance(loop, ast.While):
            self._memory.reach(Sink.TRAINING, self._memory.sources(self.evaluate(loop.test)))
        else:
            self._bind_step(loop)
        self._block(loop.body)
        self._memory.end_step()
        self._exits, self._in_step_loop = None, False
        # A `continue` that the last step takes is ignored, since most such tests are for rare faults.
        return list(dict.fromkeys([self._memory.context.facts | last_step, *exits]))

    def _bind_step(self, loop: ast.For) -> None:
        names = [node for node in ast.walk(loop.target) if isinstance(node, ast.Name)]
        used = (node for node in ast.walk(loop) if isinstance(node, ast.Attribute))
        steps = {getattr(node.value, "id", "") for node in used if node.attr in _STEP_MEMBERS}
        step = next((name for name in names if name.id in steps), names[-1])
        self.assign(step, Value())
        self.counters.update(self._scope.place(name.id) for name in names if name is not step)

    def _run_function(self, definition: user_code.Definition) -> Value:
        outer = self._results, self._exits, self._in_step_loop
        self._results, self._exits, self._in_step_loop = [], None, False
        with self._changed():
            if isinstance(definition, ast.Lambda):
                self._yield(self.evaluate(definition.body))
            else:
                self._block(definition.body)
        result = merge(self._results)
        self._results, self._exits, self._in_step_loop = outer
        return result

    def _yield(self, value: Value) -> None:
        self._results.append(value.plus(self._memory.context.control))

    def _block(self, statements: Sequence[ast.stmt]) -> bool:
        """Return False if the code after the statements is never reached."""
        return all(map(self._run, statements))

    def _run(self, node: ast.stmt) -> bool:
        match node:
            case ast.Expr(expression):
                self.evaluate(expression, is_statement=True)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(items)) if len(targets) == len(items):
                for target, value in zip(targets, list(map(self.evaluate, items)), strict=True):
                    self.assign(target, value)
            case ast.Assign(targets, source):
                value = self.evaluate(source)
                for target in targets:
                    self.assign(target, value)
            case ast.AnnAssign(target, _, source) if source:
                self.assign(target, self.evaluate(source))
            case ast.AugAssign(target, _, source):
                before, added = self.evaluate(target), self.evaluate(source)
                sources = frozenset() if added.is_time else self._memory.sources(added)
                self._effects.change(before, sources, is_time=added.is_time)
                after = replace(before.plus(sources), is_time=added.is_time or before.is_time)
                self.assign(target, after if before.obj is not UNKNOWN and before.views else _unknown(after))
            case ast.If():
                return self._branch(node)
            case ast.For(target, source, body, orelse):
                self._loop(target, source, lambda: self._block(body))
                self._block(orelse)
            case ast.While(test, body, orelse):
                with self._changed(control=self._control(self.evaluate(test))):
                    self._in_inner_loop(lambda: self._block(body))
                self._block(orelse)
            case ast.With(items, body):
                for item in items:
                    value = self.evaluate(item.context_expr, is_statement=item.optional_vars is None)
                    if item.optional_vars:
                        self.assign(item.optional_vars, value)
                return self._block(body)
            case ast.Try(body, handlers, orelse, last) | ast.TryStar(body, handlers, orelse, last):
                goes_on = self._block([*body, *orelse])
                outcomes = [self._sometimes(handler, handler.body, Value()) for handler in handlers]
                return self._block(last) and (goes_on or any(outcomes))
            case ast.Match(subject, cases):
                value = self.part_of(self.evaluate(subject))
                for case in cases:
                    for pattern in ast.walk(case.pattern):
                        if name := getattr(pattern, "name", None):
                            self.assign(ast.Name(name), value)
                    self._sometimes(case, case.body, value.plus(self.evaluate(case.guard).sources))
            case ast.FunctionDef(name):
                self.assign(ast.Name(name), Value(obj=Routine(node, self._scope)))
            case ast.Import(names) | ast.ImportFrom(names=names):
                for each in names:
                    self.assign(ast.Name(each.asname or each.name.partition(".")[0]), flow.live(object))
            case ast.Return() | ast.Break() | ast.Continue() | ast.Raise():
                self._leave(node)
                return False
        return True

    def _leave(self, node: ast.stmt) -> None:
        if isinstance(node, ast.Return):
            self._yield(self.evaluate(node.value))
        breaks = isinstance(node, ast.Break) and self._exits is not None
        if breaks or (isinstance(node, ast.Return) and self._in_step_loop):
            self._memory.reach(Sink.TRAINING, ())
        if breaks and self._exits is not None:
            self._exits.append(self._memory.context.facts)

    def _branch(self, node: ast.If) -> bool:
        memory, start = self._memory, self._memory.context
        is_setting = self._is_setting(node.test)
        control = self._control(self.evaluate(node.test))
        before = {place: len(writes) for place, writes in memory.writes.items()}
        ends, assigned = [], []
        for outcome, block in ((True, node.body), (False, node.orelse)):
            facts = start.facts | flow.facts(node.test, outcome)
            is_optional = start.is_optional or is_setting
            memory.context = replace(start, facts=facts, control=control, is_optional=is_optional)
            if self._block(block):
                ends.append(memory.context)
                fresh = [
                    place for place, writes in memory.writes.items() if len(writes) > before.get(place, 0)
                ]
                assigned.append({place for place in fresh if memory.written(place, before.get(place, 0))[1]})
        if len(ends) < 2:  # the code that follows belongs to the branch that goes on
            raises = any(isinstance(block[-1], ast.Raise) for block in (node.body, node.orelse) if block)
            end = ends[0] if ends else start
            memory.context = replace(start, facts=end.facts, control=start.control if raises else end.control)
            return bool(ends)
        later = (ends[0].control | ends[1].control) - control  # from a `continue` further inside
        memory.context = replace(start, control=start.control | (later | control if later else later))
        # A new variable that depends on a setting is assigned in every step, or is never used.
        new = {place for place in assigned[0] | assigned[1] if is_setting and _is_unbound(place)}
        for place in assigned[0] & assigned[1] | new:
            with self._changed(is_optional=True):
                memory.write(place, merge(memory.written(place, before.get(place, 0))[0]))
        return True

    def _is_setting(self, test: ast.expr) -> bool:
        """Return whether the test seems to have the same outcome in every step."""
        names = (self._scope.place(node.id) for node in ast.walk(test) if isinstance(node, ast.Name))
        return all(self._memory.read(place).obj is not UNKNOWN for place in names)

    def _sometimes(self, node: ast.AST, block: list[ast.stmt], decider: Value) -> bool:
        facts = self._memory.context.facts | {Fact([str(id(node))])}
        with self._changed(facts=facts, control=self._control(decider), is_optional=True):
            return self._block(block)

    def _loop(self, target: ast.expr, source: ast.expr, run_body: Callable[[], object]) -> None:
        """The body is taken to run at least once."""
        items = self.evaluate(source)

        def run(item: Value) -> None:
            self.assign(target, item)
            self._in_inner_loop(run_body)

        if any(isinstance(node, ast.Attribute) and node.attr == "shards" for node in ast.walk(source)):
            self._for_each_shard(lambda: run(Value(items.sources | {_SHARD_DATA})))
        else:
            with self._changed(control=self._control(items)):
                run(self.part_of(items))

    def _for_each_shard(self, run: Callable[[], None]) -> None:
        """The second pass shows what one shard takes from the one before it."""
        loop = object()
        for number in range(2):
            with self._changed(shard=Shard(loop, number)):
                run()

    def _in_inner_loop(self, run_body: Callable[[], object]) -> None:
        outer, self._exits = self._exits, None
        run_body()
        self._exits = outer

    def _comprehend(self, node: ast.expr, loops: list[ast.comprehension], items: list[ast.expr]) -> Value:
        outer = self._scope
        results: list[Value] = []
        self._scope = outer.inner(set().union(*(user_code.local_names(loop.target) for loop in loops)))

        def run(depth: int) -> None:
            if depth:
                results.extend(Value(self._control(self.evaluate(test))) for test in loops[depth - 1].ifs)
            if depth < len(loops):
                self._loop(loops[depth].target, loops[depth].iter, lambda: run(depth + 1))
            else:
                results.extend(self.evaluate(item).plus(self._memory.context.control) for item in items)

        run(0)
        self._scope = outer
        return self.part_of(merge(results))

    def _control(self, decider: Value) -> frozenset[Source]:
        return self._memory.context.control | self._memory.sources(decider)

    @contextmanager
    def _changed(self, **changes: Any) -> Iterator[None]:
        """Change the context until the block ends."""
        outer = self._memory.context
        self._memory.context = replace(outer, **changes)
        yield
        self._memory.context = outer


def _unknown(value: Value) -> Value:
    return replace(value, obj=UNKNOWN)


def _is_unbound(place: Place) -> bool:
    return place.read is None or place.read() is UNKNOWN


def _path_to(block: list[ast.stmt], line: int) -> Iterator[tuple[list[ast.stmt], int]]:
    for index, statement in enumerate(block):
        if statement.lineno <= line <= (statement.end_lineno or 0):
            yield block, index
            parts = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
            for inner in (
                getattr(part, name, []) for part in parts for name in ("body", "orelse", "finalbody")
            ):
                if inner and inner[0].lineno > statement.lineno:
                    yield from _path_to(inner, line)
            return


def _running_call(definition: user_code.Definition, frame: FrameType) -> ast.Call | None:
    at = inspect.getframeinfo(frame, context=0).positions
    calls = (node for node in ast.walk(definition) if isinstance(node, ast.Call))
    return next(
        (c for c in calls if at and (c.end_lineno, c.end_col_offset) == (at.end_lineno, at.end_col_offset)),
        None,
    )
