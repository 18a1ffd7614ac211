"""The search space as a flat list of leaves.

A leaf is a parameter that has no nested parameters, and `when` can make it conditional.
"""

import copy
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tuner.spec import domains
from tuner.spec.parameters import Parameter, key_path
from tuner.spec.section import InvalidKeyError, suggest

Names = tuple[str, ...]
Point = dict[Names, Any]  # a value for each leaf that is present

_MAX_CONDITION_VALUES = 1000


@dataclass(frozen=True)
class Condition:
    on: Names
    allowed: frozenset[str]  # the allowed values, encoded by `domains.key`

    def holds(self, point: Point) -> bool:
        return self.on in point and domains.key(point[self.on]) in self.allowed


@dataclass(frozen=True, eq=False)
class Leaf:
    names: Names
    parameter: Parameter
    conditions: tuple[Condition, ...] = ()

    @property
    def label(self) -> str:
        return ".".join(self.names)


class Space:
    """A sweep's search space. The constructor raises InvalidKeyError if a `when` condition is invalid."""

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self._parameters = dict(_walk(parameters, ()))
        self._by_label = {".".join(names): names for names in self._parameters}
        self._in_file_order = [
            Leaf(names, parameter, tuple(self._conditions(names)))
            for names, parameter in self._parameters.items()
            if not parameter.parameters
        ]
        self.leaves = _in_dependency_order(self._in_file_order)

    def build(self, choose: Callable[[Leaf], Any]) -> Point:
        """Build a point by calling `choose` for each leaf whose conditions the earlier values satisfy."""
        point: Point = {}
        for leaf in self.leaves:
            if all(condition.holds(point) for condition in leaf.conditions):
                point[leaf.names] = choose(leaf)
        return point

    def params(self, point: Point) -> dict[str, Any]:
        """Convert a point to the dict that a trial receives: nested, and in the file's order."""
        params: dict[str, Any] = {}
        for leaf in self._in_file_order:
            if leaf.names in point:
                group = params
                for name in leaf.names[:-1]:
                    group = group.setdefault(name, {})
                group[leaf.names[-1]] = copy.deepcopy(point[leaf.names])
        return params

    def stated(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Leave out the parameters that an objective has asked for."""
        return {name: value for name, value in params.items() if (name,) in self._parameters}

    def asked(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Keep only those."""
        return {name: value for name, value in params.items() if (name,) not in self._parameters}

    def point(self, params: Mapping[str, Any], prefix: Names = ()) -> Point:
        """Convert a trial's nested parameters to a point. An unknown name raises InvalidKeyError."""
        point: Point = {}
        for name, value in params.items():
            names = (*prefix, name)
            if names not in self._parameters:
                known = [other[-1] for other in self._parameters if other[:-1] == prefix]
                fix = suggest(name, known) if known else "the sweep has none"
                raise InvalidKeyError(*names, message=f"is not a parameter: {fix}")
            if not self._parameters[names].parameters:
                point[names] = value
            elif isinstance(value, Mapping):
                point |= self.point(value, names)
            else:
                raise InvalidKeyError(
                    *names, message="has nested parameters, so it must be a mapping of them"
                )
        return point

    def under(self, label: str) -> list[Leaf]:
        """Return the leaf with this dotted name, or all the leaves in the group with this name."""
        if (names := self._by_label.get(label)) is None:
            raise ValueError(f"{label!r} is not a parameter: {suggest(label, self._by_label)}")
        return [leaf for leaf in self.leaves if leaf.names[: len(names)] == names]

    def _conditions(self, names: Names) -> Iterator[Condition]:
        for depth in range(1, len(names) + 1):
            owner = names[:depth]
            for name, wanted in self._parameters[owner].when.items():
                try:
                    yield self._condition(owner, name, wanted)
                except ValueError as error:
                    raise InvalidKeyError(*key_path(owner), "when", name, message=str(error)) from None

    def _condition(self, owner: Names, name: str, wanted: Any) -> Condition:
        outwards = ((*owner[:depth], name) for depth in reversed(range(len(owner))))
        on = next((n for n in outwards if n in self._parameters and n != owner), self._by_label.get(name))
        if on is None:
            raise ValueError(f"is not a parameter: {suggest(name, self._by_label)}")
        parameter = self._parameters[on]
        axis = None if parameter.parameters else domains.axis(parameter)
        if axis is None or axis.length > _MAX_CONDITION_VALUES:
            raise ValueError(
                f"`when` must name a parameter with at most {_MAX_CONDITION_VALUES:,} possible values"
            )
        is_several = isinstance(wanted, list) and wanted and axis.position(wanted) is None
        values = wanted if is_several else [wanted]
        return Condition(on, frozenset(domains.key(domains.checked(parameter, value)) for value in values))


def identity(point: Point) -> str:
    """Return a string that is equal for equal points."""
    return json.dumps(sorted(point.items()), sort_keys=True)


def _walk(parameters: Mapping[str, Parameter], prefix: Names) -> Iterator[tuple[Names, Parameter]]:
    for name, parameter in parameters.items():
        yield (*prefix, name), parameter
        yield from _walk(parameter.parameters, (*prefix, name))


def _in_dependency_order(leaves: list[Leaf]) -> list[Leaf]:
    """Sort leaves in file order, but put a conditional leaf right after its last dependency."""
    missing = {leaf: {condition.on for condition in leaf.conditions} for leaf in leaves}
    dependents: dict[Names, list[Leaf]] = {}
    for leaf in leaves:
        for names in missing[leaf]:
            dependents.setdefault(names, []).append(leaf)
    ordered: list[Leaf] = []
    ready = [leaf for leaf in reversed(leaves) if not leaf.conditions]
    while ready:
        ordered.append(ready.pop())
        for leaf in reversed(dependents.get(ordered[-1].names, [])):
            missing[leaf].remove(ordered[-1].names)
            if not missing[leaf]:
                ready.append(leaf)
    for leaf in leaves:
        if missing[leaf]:
            raise InvalidKeyError(
                *key_path(leaf.names), message="can never be present: the `when` conditions form a cycle"
            )
    return ordered
