"""Answers an objective's `suggest_*` calls in its own process.

The searcher's proposal is committed with the trial, before that starts. An answer follows from it and from
the range alone, so every run of the trial gets the same one, and no call waits for the service.
"""

import random
from dataclasses import dataclass, field
from typing import Any

from tuner.suggesting import ranges
from tuner.suggesting.initial_design import DesignPoint
from tuner.suggesting.ranges import Range

_FOR_A_GRID = "list its `values` under `parameters`, or use method: random"


@dataclass(frozen=True)
class Proposal:
    """What the searcher has chosen for a trial, by name, of the parameters that the sweep does not state."""

    fixed: dict[str, Any] = field(default_factory=dict)  # by a user, so they may lie outside their ranges
    values: dict[str, Any] = field(default_factory=dict)  # each holds if the range that is given has it
    shares: dict[str, float] = field(default_factory=dict)  # of whatever range is given

    def to_json(self) -> dict[str, Any] | None:
        return {name: part for name, part in vars(self).items() if part} or None


@dataclass(frozen=True)
class Answers:
    proposal: Proposal = field(default_factory=Proposal)  # with the stated parameters, and earlier answers
    seed: int = 0  # for the parameters that it lacks
    is_grid: bool = False  # those then get their first values, and later trials the others
    is_repeatable: bool = False
    left_out: frozenset[str] = frozenset()  # the stated parameters whose `when` does not hold
    design: DesignPoint | None = None  # in place of `seed`

    def to(self, name: str, of_range: Range) -> Any:
        """Return a number, or the label of a choice."""
        proposal = self.proposal
        if name in self.left_out:
            raise ValueError(f"the objective asks for {name!r}, which `when` leaves out of this trial")
        if name in proposal.fixed:
            return proposal.fixed[name]
        if name in proposal.values and ranges.contains(of_range, proposal.values[name]):
            return proposal.values[name]
        if not self.is_grid:
            rng = random.Random(f"{self.seed} {name!a}")
            drawn = self.design.share(name) if self.design else rng.random()
            return ranges.value_at(of_range, proposal.shares.get(name, drawn))
        if not ranges.count(of_range):
            raise ValueError(f"a grid cannot enumerate {name!r}: give it a `step`, {_FOR_A_GRID}")
        if self.is_repeatable:  # the order in which trials find their branches depends on timing
            raise ValueError(f"a `repeatable` grid must know {name!r} before it starts: {_FOR_A_GRID}")
        return ranges.at(of_range, 0)
