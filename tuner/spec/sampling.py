"""Computes each trial's seed, and the parameters that need no results, from the sweep file alone.

A stored grid or random search continues from these after an upgrade, so they must never change. Golden tests
pin them.
"""

import hashlib
import json
import random
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import count, islice
from typing import Any

from tuner.spec import distributions, domains
from tuner.spec.lattice import Lattice
from tuner.spec.space import Leaf, Point, identity
from tuner.spec.sweep import SweepSpec
from tuner.suggesting.answers import Answers, Proposal
from tuner.suggesting.initial_design import DesignPoint

_MAX_DRAWS = 50


def trial_seed(spec: SweepSpec, number: int) -> int:
    """Return the trial's seed. It is below 2**31, so that every library accepts it."""
    return derive("seed", spec.seed, number % spec.repeats if spec.repeats > 1 else number) % 2**31


def first_proposal(spec: SweepSpec, number: int) -> Proposal:
    """What `try_first` fixes of the parameters that the trial's objective asks for."""
    entries, index = spec.try_first or [], number // spec.repeats
    return Proposal(fixed=spec.space.asked(entries[index]) if index < len(entries) else {})


def answers(spec: SweepSpec, number: int, params: Mapping[str, Any], proposal: Proposal) -> Answers:
    """`params` has the stated parameters, and the answers that the trial has had in earlier runs."""
    return Answers(
        Proposal(
            proposal.fixed | spec.space.stated(params),
            proposal.values | spec.space.asked(params),
            proposal.shares,
        ),
        derive("answers", spec.seed, number // spec.repeats),
        spec.method == "grid",
        spec.repeatable,
        frozenset(spec.parameters.keys() - params.keys()),
        _design_point(spec, number // spec.repeats),
    )


def _design_point(spec: SweepSpec, configuration: int) -> DesignPoint | None:
    """A search that goes on from an earlier one leaves out the middle, which that has usually tried."""
    goes_on = bool(spec.warm_start or (spec.study and spec.study.next_number))
    return DesignPoint(spec.seed, configuration + goes_on) if spec.method == "bayes" else None


def samples(spec: SweepSpec) -> Iterator[dict[str, Any]]:
    """Yield the parameters of trials 0, 1, and so on.

    Under `bayes` and `pbt`, they apply only until results start to guide the search.
    """
    sampler = Sampler(spec)
    for number in islice(count(), min(spec.grid_trials or 2**62, 2**62)):
        params = sampler.suggest(number)
        sampler.mark_tried(params)
        yield params


def derive(*parts: Any) -> int:
    """Hash the arguments into a 128-bit seed that is the same on every machine."""
    return int.from_bytes(hashlib.sha256(json.dumps(parts).encode()).digest()[:16])


class Sampler:
    """Suggests parameters, and repeats none while an untried point remains.

    The caller must pass every earlier trial's parameters to `mark_tried`, in order.
    """

    def __init__(self, spec: SweepSpec) -> None:
        self._spec = spec
        self._space = spec.space
        self._first = spec.first_points
        self._grid = spec.grid
        self._lattice = self._grid or Lattice.of(self._space, drawable=True)
        self._tried: set[str] = set()
        self._latest: Point = {}

    def mark_tried(self, params: Mapping[str, Any]) -> None:
        if not self._grid:
            self._latest = self._space.point(params)
            self._tried.add(identity(self._latest))

    def would_repeat(self, point: Point) -> bool:
        """Return True if this point has been tried while untried points remain."""
        exhausted = self._lattice is not None and len(self._tried) >= self._lattice.size
        return not exhausted and identity(point) in self._tried

    def suggest(self, number: int) -> dict[str, Any]:
        configuration, repeat = divmod(number, self._spec.repeats)
        if self._grid:
            return self._space.params(self._in_grid(self._grid, configuration))
        return self._space.params(self._latest if repeat else self._drawn(configuration))

    def _in_grid(self, grid: Lattice, number: int) -> Point:
        if number < len(self._first):
            return self._first[number]
        index = number - len(self._first)
        for taken in self._spec.first_in_grid:
            index += taken <= index
        return grid.point(index)

    def _drawn(self, number: int) -> Point:
        given = self._first[number] if number < len(self._first) else {}
        design = _design_point(self._spec, number)

        def choose(attempt: int, leaf: Leaf) -> Any:
            if leaf.names in given:
                return given[leaf.names]
            if design and not attempt:
                return draw(leaf, distributions.AtQuantile(design.share(leaf.label)))
            # Each parameter has its own random stream, so adding one to the file does not change the others.
            labels = ("parameter", self._spec.seed, number, leaf.names, *([attempt] if attempt else []))
            return draw(leaf, random.Random(derive(*labels)))

        for attempt in range(_MAX_DRAWS):
            if not self.would_repeat(point := self._space.build(partial(choose, attempt))):
                return point
        if given or self._lattice is None:
            return self._space.build(partial(choose, 0))
        start, size = derive("untried", self._spec.seed, number), self._lattice.size
        walk = (self._lattice.point((start + step) % size) for step in count())
        return next(point for point in walk if not self.would_repeat(point))


def draw(leaf: Leaf, rng: random.Random) -> Any:
    value = distributions.draw(leaf.parameter.distribution, leaf.parameter.keys, rng)
    # Equal bounds must give exactly one value, despite floating-point error in the draw.
    is_fixed = leaf.parameter.min is not None and leaf.parameter.min == leaf.parameter.max
    return domains.nearest(leaf.parameter, domains.bounds(leaf.parameter)[0]) if is_fixed else value
