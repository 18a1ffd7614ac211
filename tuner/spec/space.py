"""Trial `n`'s seed and parameters, as pure functions of the sweep file and `n`.

Stored sweeps continue from these, so their results are a stored format, which golden tests pin.
"""

import copy
import hashlib
import json
import math
import random
from collections.abc import Sequence
from typing import Any

from tuner.spec import distributions
from tuner.spec.parameters import Parameter, leaves
from tuner.spec.sweep import SweepSpec


def trial_seed(spec: SweepSpec, number: int) -> int:
    """Below 2**31, so that every library accepts it."""
    return _hash("seed", spec.seed, number) % 2**31


def trial_params(spec: SweepSpec, number: int) -> dict[str, Any]:
    params: dict[str, Any] = {}
    points_left = grid_size(spec)
    for names, parameter in leaves(spec.parameters):
        if points_left is None:
            # A stream for each parameter: adding one to the file leaves the others' values as they were.
            rng = random.Random(_hash("parameter", spec.seed, number, names))
            value = distributions.draw(parameter.distribution, parameter.keys, rng)
        else:
            axis = _axis(parameter)
            points_left //= _length(axis)
            value = axis[number // points_left % _length(axis)]
        group = params
        for name in names[:-1]:
            group = group.setdefault(name, {})
        group[names[-1]] = copy.deepcopy(value)
    return params


def grid_size(spec: SweepSpec) -> int | None:
    if spec.method != "grid":
        return None
    return math.prod(_length(_axis(parameter)) for _, parameter in leaves(spec.parameters))


def trial_count(spec: SweepSpec) -> int:
    return min(limit for limit in (spec.run_cap, grid_size(spec)) if limit)


def distinct(values: Sequence[Any]) -> list[Any]:
    """The values without repeats. 1, 1.0 and true are three values."""
    return list({json.dumps(value, sort_keys=True): value for value in values}.values())


def _axis(parameter: Parameter) -> Sequence[Any]:
    if parameter.choices is None:
        return range(int(parameter.min), int(parameter.max) + 1)
    return distinct(parameter.choices)


def _length(axis: Sequence[Any]) -> int:
    return axis.stop - axis.start if isinstance(axis, range) else len(axis)  # len() overflows at 2**63


def _hash(*parts: Any) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps(parts).encode()).digest()[:16])
