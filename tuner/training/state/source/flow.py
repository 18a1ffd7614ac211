"""Reads the user's source to find the values that depend on a worker's shards, and reach the trial's result.

No checkpoint needs this. It only keeps a temporary, a timer or a printed sum from tying a trial to a worker.
A name stands for every variable or attribute that has it, and a call for every function of that name.
"""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterable
from enum import Enum, auto
from types import CodeType
from typing import NamedTuple

from tuner.training.state.source import user_code

_OUTPUTS = {"print", "pprint", "write", "writerow", "writerows", "flush", "close", "refresh", "plot", "sleep"}
_OUTPUTS |= {"debug", "info", "warning", "error", "set_postfix", "set_postfix_str", "set_description"}
_OUTPUTS |= {"add_histogram", "add_image", "add_images", "add_text"}
# Only the leader's count, and it holds the last shard.
_REPORTS = {
    "report",
    "save",
    "log",
    "add_scalar",
    "add_scalars",
    "log_metric",
    "log_metrics",
    "set_user_attr",
}
_ADDS = {"append", "appendleft", "extend", "add", "insert", "update", "setdefault"}
_RESETS = {"reset", "clear", "zero_", "fill_", "seed", "manual_seed"}
_CLOCKS = {"time", "time_ns", "perf_counter", "perf_counter_ns", "monotonic", "process_time", "elapsed_time"}
_READ_BY_TORCH = {".data", ".grad", "lr", "momentum", "betas", "weight_decay"}
_SHOWN = ("__str__", "__repr__", "__format__")


class Origin(Enum):
    EARLIER_SHARD = auto()
    LAST_SHARD = auto()  # of a shard loop that has ended
    COUNTER = auto()  # that `enumerate` keeps for the step loop
    CLOCK = auto()


class Source(NamedTuple):
    name: str  # an attribute's begins with a dot
    origin: Origin


Sources = frozenset[Source]
Values = dict[str, Sources]
_NONE = Sources()
_CLOCK = Source("", Origin.CLOCK)


class Flow:
    """Follows values through these functions, which it reads only if they use a name that matters.

    `edited` names what a shard changes in place, and `rebound` what it assigns. `counter` is the target of a
    `for` statement whose first name counts the steps.

    Attributes:
        found: The sources that reach training or a report.
        unreadable: A function that matters and has no source.
    """

    def __init__(
        self,
        codes: Collection[CodeType],
        edited: Collection[str] = (),
        rebound: Collection[str] = (),
        counter: tuple[CodeType, ast.expr] | None = None,
    ) -> None:
        self.found: list[Source] = []
        self.unreadable: str | None = None
        self._edited, self._rebound, self._counter = set(edited), set(rebound), counter
        self._functions = defaultdict[str, list[CodeType]](list)
        for code in codes:
            self._functions[code.co_name].append(code)
        # Attributes, variables of several functions, arguments as `name(`, results as `name)`, and what
        # decides whether a function is called as `name?`.
        self._shared: Values = defaultdict(Sources, {k: _from(k, Origin.EARLIER_SHARD) for k in edited})
        self._used: set[str] = set()
        self._timers: set[str] = set()
        self._temporaries: set[str] = set()
        before = None
        while before != (before := {key: value for key, value in self._shared.items() if value}):
            names = {"shards", *(key.strip(".()?") for key in (*before, *rebound))}
            for code in codes:
                own = (code.co_name, *code.co_names, *code.co_varnames, *code.co_freevars, *code.co_cellvars)
                if not names.isdisjoint(own) or (counter and code is counter[0]):
                    self._read(code)
        for name in self._functions:  # a library calls these
            if (name not in self._used or name == "forward" or name.startswith("__")) and name not in _SHOWN:
                self._reach(self._shared[f"{name})"])
        self.found = [source for source in self.found if source.name not in self._timers]

    def _read(self, code: CodeType) -> None:
        if (function := user_code.definition(code)) is None:
            if "shards" in code.co_names and not code.co_name.startswith("<"):
                self.unreadable = code.co_qualname
            return
        self._code, self._control, self._is_in_shard = code, self._shared[f"{code.co_name}?"], False
        self._function, self._locals = function, {*code.co_varnames, *code.co_cellvars}
        arguments = self._shared[f"{code.co_name}("]
        self._values: Values = {a.arg: arguments for a in ast.walk(function.args) if isinstance(a, ast.arg)}
        self._values.pop("self", None)
        for key in self._rebound and self._rebound & self._written_with_callees(function) - self._locals:
            self._values[key] = _from(key, Origin.EARLIER_SHARD)
        if isinstance(function, ast.Lambda):
            self._share("<lambda>)", self._value(function.body))
        else:
            self._block(function.body)

    def _written_with_callees(self, function: ast.AST) -> set[str]:
        called = (code for name in self._code.co_names for code in self._functions.get(name, ()))
        callees = (user_code.definition(code) for code in called if code.co_name != "__init__")
        return {key for each in (function, *callees) if each for key in written(each)}

    def _block(self, statements: Iterable[ast.stmt]) -> None:
        for statement in statements:
            self._run(statement)

    def _run(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(items)) if len(targets) == len(items):
                for target, value in zip(targets, list(map(self._value, items)), strict=True):
                    self._assign(target, value)
            case ast.Assign(targets, source):
                value = self._value(source)
                for target in targets:
                    self._assign(target, value)
            case ast.AnnAssign(target, _, source) if source:
                self._assign(target, self._value(source))
            case ast.AugAssign(target, _, source):
                self._assign(target, self._value(target) | self._value(source))
            case ast.Expr(ast.Call() as call):
                self._call(call, is_statement=True)
            case ast.Expr(source):
                self._value(source)
            case ast.Return(source):
                self._share(f"{self._code.co_name})", self._value(source))
                self._leave()
            case ast.Break() | ast.Continue():
                self._leave()
            case ast.If(test, body, orelse):
                self._branches(self._value(test), body, orelse)
            case ast.Match(subject, cases):
                self._branches(self._value(subject), *(case.body for case in cases))
            case ast.For() if _is_over_shards(node):
                self._shard_loop(node)
            case ast.For(target, source, body, orelse):
                value = self._value(source)
                for _ in range(2):
                    self._assign(target, value)
                    if self._counter and target is self._counter[1]:
                        self._count(target, Origin.COUNTER)
                    self._block(body)
                self._block(orelse)
            case ast.While(test, body, orelse):
                for _ in range(2):
                    self._branches(self._value(test), body)
                self._block(orelse)
            case ast.With(items, body):
                for item in items:
                    self._assign(item.optional_vars, self._value(item.context_expr))
                self._block(body)
            case ast.Try(body, handlers, orelse, last) | ast.TryStar(body, handlers, orelse, last):
                self._block([*body, *orelse])
                self._branches(_NONE, [], *(handler.body for handler in handlers))
                self._block(last)

    def _leave(self) -> None:
        self._reach(self._control - self._shared[f"{self._code.co_name}?"])

    def _branches(self, decider: Sources, *blocks: list[ast.stmt]) -> None:
        start, control, ends = self._values, self._control, []
        for block in blocks:
            self._values, self._control = dict(start), control | decider
            self._block(block)
            ends.append(self._values)
        self._values, self._control = {}, control
        for key in {key for end in ends for key in end}:
            each = [end.get(key, self._stored(key)) for end in ends]
            self._values[key] = _NONE.union(*each)
            # Only the shard loop sets this variable, so a branch that does not set it does not run.
            own = _from(key, Origin.EARLIER_SHARD)
            if self._is_in_shard and key in self._temporaries and not all(own <= value for value in each):
                self._values[key] -= own

    def _shard_loop(self, loop: ast.For) -> None:
        changed = written(loop) | self._edited
        self._temporaries = changed & self._locals - written(self._function, skips_shard_loops=True)
        for key in changed:
            earlier = _NONE if key in self._temporaries else self._load(key)
            self._values[key] = earlier | _from(key, Origin.EARLIER_SHARD)
        self._is_in_shard = True
        self._assign(loop.target, _NONE)
        if calls(loop.iter) & {"enumerate", "zip"}:
            self._count(loop.target, Origin.EARLIER_SHARD)
        self._block(loop.body)
        self._is_in_shard = False
        for key in changed | self._rebound:
            self._values[key] = self._load(key) | _from(key, Origin.LAST_SHARD)

    def _count(self, target: ast.expr, origin: Origin) -> None:
        if isinstance(target, ast.Tuple) and (key := _key(target.elts[0])):
            self._set(key, _from(key, origin))

    def _assign(self, target: ast.expr | None, value: Sources) -> None:
        if isinstance(target, ast.Tuple | ast.List | ast.Starred):
            for part in getattr(target, "elts", None) or [getattr(target, "value", None)]:
                self._assign(part, value)
        elif key := _key(target):
            index = getattr(getattr(target, "slice", None), "value", None)
            if key in _READ_BY_TORCH or (isinstance(index, str) and index in _READ_BY_TORCH):
                self._reach(value | self._control)
            self._set(key, value, replaces=not isinstance(target, ast.Subscript))

    def _set(self, key: str, value: Sources, *, replaces: bool = True) -> None:
        if _CLOCK in value:
            self._timers.add(key)
        value |= self._control
        self._values[key] = value if replaces else value | self._load(key)
        if key not in self._locals or key in self._code.co_cellvars:
            # A function that reads the shard's variables is most often called for that shard.
            is_left = key in self._locals
            self._share(key, Sources(s for s in value if not (is_left and s.origin is Origin.LAST_SHARD)))

    def _share(self, key: str, value: Sources) -> None:
        self._shared[key] |= value - {_CLOCK}

    def _load(self, key: str) -> Sources:
        return self._values.get(key, self._stored(key))

    def _stored(self, key: str) -> Sources:
        is_own = key in self._locals and key not in self._code.co_cellvars and key not in self._edited
        return _NONE if is_own else self._shared[key]

    def _value(self, node: ast.AST | None) -> Sources:
        match node:
            case None:
                return _NONE
            case ast.Name(name):
                return self._load(name)
            case ast.Attribute(owner, name):  # or a property
                self._used.add(name)
                return self._value(owner) | self._load(f".{name}") | self._shared[f"{name})"]
            case ast.Call():
                return self._call(node, is_statement=False)
            case ast.NamedExpr(target, source):
                self._assign(target, value := self._value(source))
                return value
            case ast.Yield(source) | ast.YieldFrom(source):
                self._share(f"{self._code.co_name})", self._value(source))
                return _NONE
            case ast.Lambda() | ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                own = written(node, skips_shard_loops=True)
                outer, self._values = self._values, self._values | dict.fromkeys(own, _NONE)
                value = _NONE.union(*map(self._value, ast.iter_child_nodes(node)))
                self._values = outer
                return value
        return _NONE.union(*map(self._value, ast.iter_child_nodes(node)))

    def _call(self, node: ast.Call, *, is_statement: bool) -> Sources:
        name, owner = _name(node), getattr(node.func, "value", None)
        given = _NONE.union(*map(self._value, (*node.args, *node.keywords)))
        subject = self._value(owner or node.func)
        key = _key(owner) if is_statement else None
        self._used.add(name)
        if is_users := name in self._functions:
            self._share(f"{name}(", given)
            self._share(f"{name}?", self._control)
        if key and name in _RESETS:
            self._set(key, given)
        elif key and name in _ADDS and (node.args or node.keywords):
            self._set(key, given, replaces=False)
        elif name in _CLOCKS:
            return Sources([_CLOCK])
        elif is_statement and name not in _OUTPUTS:
            # The user's function is read for itself, unless the library's of that name may be meant.
            is_followed = is_users and not (owner and name in ("backward", "record", "step", *_REPORTS))
            self._reach(subject if is_followed else subject | given | self._control, name)
        return subject | given | self._shared[f"{name})"]

    def _reach(self, sources: Sources, call: str = "") -> None:
        harmless = {Origin.CLOCK, *([Origin.LAST_SHARD] if call in _REPORTS else [])}
        new = (each for each in sources if each.origin not in harmless and each not in self.found)
        self.found += sorted(new, key=lambda source: (source.origin.value, source.name))


def written(root: ast.AST, *, skips_shard_loops: bool = False) -> set[str]:
    """Return the names that the code assigns to, or adds items to. Outside shard loops, parameters count."""
    found, nodes = set[str | None](), [root]
    for node in nodes:
        if isinstance(getattr(node, "ctx", None), ast.Store):
            found.add(_key(node))
        elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
            found.add(_key(getattr(call.func, "value", None)) if _name(call) in _ADDS and call.args else None)
        elif isinstance(node, ast.arg) and skips_shard_loops:
            found.add(node.arg)
        if not (isinstance(node, ast.Name | ast.Constant) or (skips_shard_loops and _is_over_shards(node))):
            nodes += ast.iter_child_nodes(node)
    return {key for key in found if key}


def calls(node: ast.AST) -> set[str]:
    return {_name(each) for each in ast.walk(node) if isinstance(each, ast.Call)}


def _is_over_shards(node: ast.AST) -> bool:
    return isinstance(node, ast.For) and "shards" in calls(node.iter)


def _name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def _key(node: ast.AST | None) -> str | None:
    """An item has the name of its container."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(_, name):
            return f".{name}"
        case ast.Subscript(container):
            return _key(container)
    return None


def _from(key: str, origin: Origin) -> Sources:
    return Sources([Source(key, origin)])
