"""Counts and indexes the points of a finite search space, without listing them."""

from collections.abc import Iterator, Mapping

from tuner.spec import domains
from tuner.spec.domains import Axis
from tuner.spec.section import InvalidKeyError
from tuner.spec.space import Leaf, Names, Point, Space

# The later parameters whose `when` conditions the values chosen so far have ruled out.
_Absent = frozenset[Leaf]

_MAX_BRANCHES = 200_000


class Lattice:
    """Maps between the points of a finite search space and their indexes.

    The last parameter changes fastest.
    """

    def __init__(self, space: Space, axes: Mapping[Names, Axis]) -> None:
        self._leaves = space.leaves
        self._axes = axes
        self._dependents: dict[Names, list[Leaf]] = {}
        for leaf in self._leaves:
            for condition in leaf.conditions:
                self._dependents.setdefault(condition.on, []).append(leaf)

        levels: list[dict[_Absent, list[tuple[int, _Absent]]]] = []
        reached: set[_Absent] = {frozenset()}
        branches = 0
        for leaf in self._leaves:
            levels.append({})
            for absent in reached:
                levels[-1][absent] = list(self._branches(leaf, absent))
                if (branches := branches + len(levels[-1][absent])) > _MAX_BRANCHES:
                    raise InvalidKeyError(
                        "parameters", message="too many `when` conditions depend on each other"
                    )
            reached = {after for ways in levels[-1].values() for _, after in ways}
        self._levels = levels
        self._counts: list[dict[_Absent, int]] = [{frozenset(): 1}]
        for level in reversed(levels):
            below = self._counts[-1]
            self._counts.append({a: sum(n * below[after] for n, after in ways) for a, ways in level.items()})
        self._counts.reverse()
        self.size = self._counts[0][frozenset()]

    @classmethod
    def of(cls, space: Space, *, drawable: bool) -> "Lattice | None":
        """Build the lattice, or return None if a parameter has infinitely many values."""
        axes = {}
        for leaf in space.leaves:
            if (axis := domains.axis(leaf.parameter, drawable=drawable)) is None:
                return None
            axes[leaf.names] = axis
        return cls(space, axes)

    def point(self, index: int) -> Point:
        point: Point = {}
        absent: _Absent = frozenset()
        for leaf, level, below in zip(self._leaves, self._levels, self._counts[1:], strict=True):
            passed = 0
            for values, after in level[absent]:
                if index < values * below[after]:
                    offset, index = divmod(index, below[after])
                    if leaf not in absent:
                        point[leaf.names] = self._axes[leaf.names].at(passed + offset)
                    absent = after
                    break
                index -= values * below[after]
                passed += values
        return point

    def index(self, point: Point) -> int:
        index = 0
        absent: _Absent = frozenset()
        for leaf, level, below in zip(self._leaves, self._levels, self._counts[1:], strict=True):
            position = 0 if leaf in absent else self._axes[leaf.names].position(point[leaf.names])
            assert position is not None
            for values, after in level[absent]:
                index += min(position, values) * below[after]
                if position < values:
                    absent = after
                    break
                position -= values
        return index

    def _branches(self, leaf: Leaf, absent: _Absent) -> Iterator[tuple[int, _Absent]]:
        """Split the leaf's values into consecutive groups.

        Yield each group's size and the leaves that it rules out.
        """
        dependents, axis = self._dependents.get(leaf.names, []), self._axes[leaf.names]
        if leaf in absent:
            yield 1, absent.union(dependents) - {leaf}
        elif not dependents:
            yield axis.length, absent
        else:
            for position in range(axis.length):
                value = {leaf.names: axis.at(position)}
                unmet = (d for d in dependents for c in d.conditions if c.on in value and not c.holds(value))
                yield 1, absent.union(unmet)
