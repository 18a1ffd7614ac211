"""The parameters of a sweep as a flat list of leaves, some of which are present only under conditions."""

import copy
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tuner.spec import domains
from tuner.spec.parameters import Parameter, key_path
from tuner.spec.section import KeyMistake, suggest

Names = tuple[str, ...]
Point = dict[Names, Any]  # a value for each leaf that is present

_MOST_VALUES_TO_DEPEND_ON = 1000


@dataclass(frozen=True)
class Condition:
    on: Names
    allowed: frozenset[str]  # as `domains.key` writes them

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
    """Raises KeyMistake if a `when` makes no sense."""

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self._parameters = dict(_walk(parameters, ()))
        self._by_label = {".".join(names): names for names in self._parameters}
        self._in_file_order = [
            Leaf(names, parameter, tuple(self._conditions(names)))
            for names, parameter in self._parameters.items()
            if not parameter.parameters
        ]
        self.leaves = _in_order_of_dependence(self._in_file_order)

    def build(self, choose: Callable[[Leaf], Any]) -> Point:
        """Ask for a value for each leaf that the earlier values make present."""
        point: Point = {}
        for leaf in self.leaves:
            if all(condition.holds(point) for condition in leaf.conditions):
                point[leaf.names] = choose(leaf)
        return point

    def params(self, point: Point) -> dict[str, Any]:
        """The point as a trial gets it: nested, and in file order."""
        params: dict[str, Any] = {}
        for leaf in self._in_file_order:
            if leaf.names in point:
                group = params
                for name in leaf.names[:-1]:
                    group = group.setdefault(name, {})
                group[leaf.names[-1]] = copy.deepcopy(point[leaf.names])
        return params

    def point(self, params: Mapping[str, Any], prefix: Names = ()) -> Point:
        """The reverse of `params`. A name that is no parameter's raises KeyMistake."""
        point: Point = {}
        for name, value in params.items():
            names = (*prefix, name)
            if names not in self._parameters:
                known = [other[-1] for other in self._parameters if other[:-1] == prefix]
                fix = suggest(name, known) if known else "the sweep has none"
                raise KeyMistake(*names, message=f"is not a parameter: {fix}")
            if not self._parameters[names].parameters:
                point[names] = value
            elif isinstance(value, Mapping):
                point |= self.point(value, names)
            else:
                raise KeyMistake(*names, message="has nested parameters, so it must be a mapping of them")
        return point

    def under(self, label: str) -> list[Leaf]:
        """The leaf with this dotted name, or all within the group that has it."""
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
                    raise KeyMistake(*key_path(owner), "when", name, message=str(error)) from None

    def _condition(self, owner: Names, name: str, wanted: Any) -> Condition:
        outwards = ((*owner[:depth], name) for depth in reversed(range(len(owner))))
        on = next((n for n in outwards if n in self._parameters and n != owner), self._by_label.get(name))
        if on is None:
            raise ValueError(f"is not a parameter: {suggest(name, self._by_label)}")
        parameter = self._parameters[on]
        axis = None if parameter.parameters else domains.axis(parameter)
        if axis is None or axis.length > _MOST_VALUES_TO_DEPEND_ON:
            raise ValueError(
                f"`when` must name a parameter with at most {_MOST_VALUES_TO_DEPEND_ON:,} possible values"
            )
        is_several = isinstance(wanted, list) and wanted and axis.position(wanted) is None
        values = wanted if is_several else [wanted]
        return Condition(on, frozenset(domains.key(domains.checked(parameter, value)) for value in values))


def identity(point: Point) -> str:
    """Equal for equal configurations."""
    return json.dumps(sorted(point.items()), sort_keys=True)


def _walk(parameters: Mapping[str, Parameter], prefix: Names) -> Iterator[tuple[Names, Parameter]]:
    for name, parameter in parameters.items():
        yield (*prefix, name), parameter
        yield from _walk(parameter.parameters, (*prefix, name))


def _in_order_of_dependence(leaves: list[Leaf]) -> list[Leaf]:
    """File order, but a conditional leaf comes straight after the last leaf that it depends on."""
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
            raise KeyMistake(*key_path(leaf.names), message="could never be present: `when` goes in a circle")
    return ordered
