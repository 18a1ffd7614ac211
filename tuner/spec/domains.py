"""Which values one parameter can take."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from tuner.spec import distributions
from tuner.spec.parameters import Parameter


@dataclass(frozen=True)
class Axis:
    """A finite sequence of values that is indexed on demand, because it may be too long to store."""

    length: int
    at: Callable[[int], Any]
    position: Callable[[Any], int | None]


def key(value: Any) -> str:
    """Return a string that is equal for equal values. It distinguishes 1, 1.0 and true."""
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return repr(value)  # the same text, and much faster for a long list
    return json.dumps(value, sort_keys=True)


def distinct(values: Sequence[Any]) -> list[Any]:
    return list({key(value): value for value in values}.values())


def axis(parameter: Parameter, *, drawable: bool = False) -> Axis | None:
    """Return the parameter's values, or None if there are infinitely many.

    With `drawable`, values of probability 0 are left out.
    """
    if (choices := parameter.choices) is not None:
        if drawable and parameter.probabilities:
            choices = [c for c, chance in zip(choices, parameter.probabilities, strict=True) if chance]
        return _listed(distinct(choices))
    if parameter.distribution == "int_uniform":
        return _multiples(int(parameter.min), int(parameter.max), 1)
    low, high = bounds(parameter)
    if math.isinf(high):
        return None
    if parameter.step is None:
        return _listed([low]) if low == high else None
    # Leave out a multiple of q that only an exact bound would round to.
    half, q = Decimal("0.5"), Decimal(str(parameter.step))
    first, last = math.floor(Decimal(str(low)) / q + half), math.ceil(Decimal(str(high)) / q - half)
    return _multiples(first, last, parameter.step) if first <= last else _listed([nearest(parameter, low)])


def bounds(parameter: Parameter) -> tuple[float, float]:
    """Return the lowest and highest value of a numeric distribution, before any rounding to `q`."""
    name = parameter.distribution.removeprefix("q_")
    if name in ("log_uniform", "inv_log_uniform"):
        sign = -1 if name.startswith("inv") else 1
        low, high = sorted(math.exp(sign * bound) for bound in (parameter.min, parameter.max))
        return low, high
    implicit = {"normal": (-math.inf, math.inf), "log_normal": (0.0, math.inf), "beta": (0.0, 1.0)}
    return implicit.get(name) or (float(parameter.min), float(parameter.max))


def nearest(parameter: Parameter, number: float) -> float:
    """The value of a numeric distribution that is closest to this number."""
    if parameter.distribution == "int_uniform":
        return min(max(round(number), int(parameter.min)), int(parameter.max))
    low, high = bounds(parameter)
    number = float(min(max(number, low), high))
    return number if parameter.step is None else distributions.quantize(number, parameter.step)


def checked(parameter: Parameter, value: Any) -> Any:
    """Return the parameter's value that equals one that a user wrote, such as 0.0 for 0.

    Raise ValueError if there is none.
    """
    if (values := axis(parameter)) and (position := values.position(value)) is not None:
        return values.at(position)
    if parameter.choices is not None:
        listed = ", ".join(map(key, distinct(parameter.choices)[:10]))
        raise ValueError(f"{key(value)} is not one of the parameter's values: {listed}")
    if not values and _is_number(value) and math.isclose(nearest(parameter, value), value):
        return nearest(parameter, value)
    span = "from {:g} to {:g}".format(*bounds(parameter))
    kind = f"multiples of {parameter.step:g}" if parameter.step else "numbers"
    raise ValueError(f"{key(value)} is not among the parameter's values: {kind} {span}")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e308


def _listed(values: list[Any]) -> Axis:
    # Numbers are also indexed as floats, so that a user's 0 matches the list's 0.0.
    positions = {key(float(value)): index for index, value in enumerate(values) if _is_number(value)}
    positions |= {key(value): index for index, value in enumerate(values)}

    def position(value: Any) -> int | None:
        return positions.get(key(value), positions.get(key(float(value))) if _is_number(value) else None)

    return Axis(len(values), values.__getitem__, position)


def _multiples(first: int, last: int, q: float) -> Axis:
    def position(value: Any) -> int | None:
        if not _is_number(value):
            return None
        multiple = Decimal(str(value)) / Decimal(str(q))
        return int(multiple) - first if multiple == int(multiple) and first <= multiple <= last else None

    return Axis(last - first + 1, lambda index: distributions.multiple(first + index, q), position)
