"""Validates the points under `try_first` against the search space."""

from collections.abc import Mapping, Sequence
from typing import Any

from tuner.spec import domains
from tuner.spec.section import InvalidKeyError
from tuner.spec.space import Leaf, Point, Space, identity


def checked(
    space: Space, entries: Sequence[Mapping[str, Any]], *, for_grid: bool, for_objective: bool = False
) -> list[Point]:
    """Return the entries as points.

    A parameter that an entry omits takes its first value in a grid, and is otherwise left for the search
    to sample. An objective's entries may also name parameters that it asks for, which the points lack.
    """
    points, seen = [], set()
    for number, entry in enumerate(entries):
        try:
            points.append(
                _point(space, space.point(space.stated(entry) if for_objective else entry), for_grid)
            )
        except InvalidKeyError as error:
            raise InvalidKeyError("try_first", number, *error.path, message=str(error)) from None
        if not space.asked(entry) and (entry or not for_objective):
            if identity(points[-1]) in seen:
                raise InvalidKeyError("try_first", number, message="repeats an earlier entry")
            seen.add(identity(points[-1]))
    return points


def _point(space: Space, given: Point, for_grid: bool) -> Point:
    point: Point = {}
    for leaf in space.leaves:
        unmet = [condition for condition in leaf.conditions if not condition.holds(point)]
        axis = domains.axis(leaf.parameter, drawable=not for_grid)
        if leaf.names in given:
            if unmet:
                other, values = ".".join(unmet[0].on), " or ".join(sorted(unmet[0].allowed))
                raise InvalidKeyError(
                    *leaf.names, message=f"is present only when {other} is {values}: give that too"
                )
            point[leaf.names] = _value(leaf, given[leaf.names], axis)
        elif axis and not unmet and (for_grid or axis.length == 1):
            point[leaf.names] = axis.at(0)
    return point


def _value(leaf: Leaf, written: Any, axis: domains.Axis | None) -> Any:
    try:
        value = domains.checked(leaf.parameter, written)
    except ValueError as error:
        raise InvalidKeyError(*leaf.names, message=str(error)) from None
    if axis and axis.position(value) is None:
        raise InvalidKeyError(*leaf.names, message="has probability 0")
    return value
