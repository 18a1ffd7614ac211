"""The space in which `bayes` searches for an objective: what the sweep states, and what trials have asked.

A number is searched by its share of the range that each trial gives, so a range may depend on earlier values.
A parameter that only some trials ask for gets the `when` that explains which.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tuner.engine.messages import Suggestion
from tuner.engine.search.evidence import Outcome
from tuner.spec import domains
from tuner.spec.parameters import Parameter
from tuner.spec.space import Space
from tuner.spec.sweep import SweepSpec
from tuner.suggesting import ranges
from tuner.suggesting.answers import Proposal
from tuner.suggesting.ranges import Range

_MOST_VALUES = 32  # a number that has more is searched as continuous, and is no condition of another


class AskedSpace:
    """Results from before the sweep have negative numbers. They count by the ranges that it now has.

    Attributes:
        outcomes: Those that were given, with their parameters in this space.
        keys: The entries of the asked parameters, which with the sweep define the space.
    """

    def __init__(self, spec: SweepSpec, outcomes: Sequence[Outcome]) -> None:
        self._spec, self._stated = spec, spec.parameters | spec.swept_settings
        own, earlier = dict[str, list[Range]](), dict[str, list[Range]]()
        for outcome in outcomes:
            for name, (_, of_range) in outcome.asked.items():
                seen = (earlier if outcome.number < 0 else own).setdefault(name, [])
                seen += [of_range] if of_range and of_range not in seen[-_MOST_VALUES:] else []
        self._ranges = {name: seen for name, seen in (earlier | own).items() if seen}
        self.keys = {name: _entry(seen) for name, seen in self._ranges.items()}
        self.outcomes = [replace(each, params=each.params | self._coordinates(each)) for each in outcomes]
        self._add_conditions([each.params for each in self.outcomes if each.progress])

    def space(self) -> Space:
        return Space(self._stated | {name: Parameter(**entry) for name, entry in self.keys.items()})

    def suggestion(self, params: Mapping[str, Any]) -> Suggestion:
        """For a point of this space."""
        proposal = Proposal()
        for name, coordinate in self._spec.space.asked(params).items():
            if "values" in (entry := self.keys[name]):
                proposal.values[name] = coordinate
            else:
                proposal.shares[name] = (coordinate + 0.5) / n if (n := _count(entry)) else coordinate
        return Suggestion(self._spec.space.stated(params), proposal)

    def _coordinates(self, outcome: Outcome) -> dict[str, Any]:
        """A trial without a result counts by its proposal, since it may not yet have asked for anything."""
        proposal, found = outcome.proposal, dict[str, Any]()
        given = {name: (value, None) for name, value in (proposal.values | proposal.fixed).items()}
        shares = dict(proposal.shares) if outcome.progress is None else {}
        for name, (value, of_range) in (given if outcome.progress is None else outcome.asked).items():
            if name not in self.keys:
                continue
            if "values" in (entry := self.keys[name]):
                position = ranges.position({"choices": entry["values"]}, value)
                found |= {} if position is None else {name: entry["values"][position]}
            elif type(value) in (int, float):
                is_own = of_range and "low" in of_range and outcome.number >= 0
                shares[name] = ranges.share_of(
                    of_range if of_range and is_own else self._ranges[name][-1], value
                )
        for name, share in shares.items():
            if "max" in self.keys.get(name, {}):
                found[name] = min(int(share * n), n - 1) if (n := _count(self.keys[name])) else share
        return found

    def _add_conditions(self, results: Sequence[Mapping[str, Any]]) -> None:
        candidates = {
            leaf.names[0]: [axis.at(n) for n in range(axis.length)]
            for leaf in self._spec.space.leaves
            if len(leaf.names) == 1 and (axis := domains.axis(leaf.parameter))
            if axis.length <= _MOST_VALUES
        }
        for name, entry in self.keys.items():
            having, lacking = ([each for each in results if (name in each) == has] for has in (True, False))
            for other in (
                sorted(candidates, key=lambda each: len(candidates[each])) if having and lacking else ()
            ):
                excluded = {domains.key(each[other]) for each in lacking if other in each}
                if all(other in each and domains.key(each[other]) not in excluded for each in having):
                    entry["when"] = {other: [v for v in candidates[other] if domains.key(v) not in excluded]}
                    break
            if 0 < len(values := entry.get("values") or range(_count(entry))) <= _MOST_VALUES:
                candidates[name] = list(values)


def _entry(seen: Sequence[Range]) -> dict[str, Any]:
    """A choice, the index of one of a few numbers, or a share."""
    if "choices" in seen[-1]:
        return {"values": domains.distinct([choice for each in seen for choice in each.get("choices", ())])}
    count = ranges.count(seen[0]) if len(seen) == 1 and not seen[0]["log"] else None
    return {"min": 0, "max": count - 1} if count and count <= _MOST_VALUES else {"min": 0.0, "max": 1.0}


def _count(entry: Mapping[str, Any]) -> int:
    """Of an index's values, and 0 for a share."""
    return entry["max"] + 1 if type(entry["max"]) is int else 0
