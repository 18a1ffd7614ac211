"""One entry under `parameters`: a distribution, or a group of nested parameters."""

import math
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, SerializerFunctionWrapHandler, model_serializer, model_validator

from tuner.spec.distributions import DISTRIBUTIONS, EXPONENT_BOUNDS
from tuner.spec.section import InvalidKeyError, Section, suggest

_MAX_EXPONENT = 700
_ALIASES = {"categorical_w_probabilities": "categorical"}
_ROUNDING, _MAX_ROUNDING = 0.005, 0.05  # of one probability that has two digits, and of their sum


def _number(value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"must be a number, not {value!r}")
    return value


# Integers are not converted to floats, because the type of the bounds selects `int_uniform` or `uniform`.
Number = Annotated[Any, PlainValidator(_number, json_schema_input_type=float)]


class Parameter(Section):
    distribution: str = Field(default="", json_schema_extra={"enum": [*DISTRIBUTIONS, *_ALIASES]})
    value: Any = None
    values: list[Any] = Field(default=[], min_length=1)
    probabilities: list[Number] = Field(default=[])
    min: Number = None
    max: Number = None
    q: Number = None
    mu: Number = None
    sigma: Number = None
    a: Number = None
    b: Number = None
    parameters: dict[str, "Parameter"] = Field(default={}, min_length=1)
    when: dict[str, Any] = Field(default={}, min_length=1)

    @property
    def keys(self) -> dict[str, Any]:
        """The distribution's arguments that the file sets."""
        given = self.model_fields_set - {"distribution", "parameters", "when"}
        return {name: getattr(self, name) for name in type(self).model_fields if name in given}

    @property
    def choices(self) -> list[Any] | None:
        """The values of a constant or categorical parameter, or None for any other distribution."""
        return {"constant": [self.value], "categorical": self.values}.get(self.distribution)

    @property
    def step(self) -> float | None:
        """The number that every value is a multiple of, or None if the distribution is not quantized."""
        is_stepped = self.distribution.startswith("q_") or self.distribution == "int_uniform"
        return (self.q or 1) if is_stepped else None

    @model_serializer(mode="wrap")
    def _only_given_keys(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if key in self.model_fields_set}

    @model_validator(mode="before")
    @classmethod
    def _check_is_mapping(cls, data: Any) -> Any:
        if isinstance(data, list):
            raise ValueError("a list of choices goes under `values`: write {values: [...]}")
        if not isinstance(data, dict | Parameter):
            raise ValueError("write {value: ...} for a constant, {values: [...]} or {min: ..., max: ...}")
        return data

    @model_validator(mode="after")
    def _check_distribution(self) -> Self:
        if self.parameters:
            for key in sorted(self.model_fields_set - {"parameters", "when"}):
                raise InvalidKeyError(key, message="cannot be combined with nested `parameters`")
            return self
        self.distribution = _ALIASES.get(self.distribution, self.distribution) or self._implied_distribution()
        if self.distribution not in DISTRIBUTIONS:
            fix = suggest(self.distribution, DISTRIBUTIONS)
            raise InvalidKeyError(
                "distribution", message=f"unknown distribution {self.distribution!r}: {fix}"
            )
        takes = DISTRIBUTIONS[self.distribution]
        for key in self.keys:
            if key not in takes.required + takes.optional:
                allowed = ", ".join(takes.required + takes.optional)
                raise InvalidKeyError(key, message=f"not a key of {self.distribution}, which takes {allowed}")
        for key in takes.required:
            if key not in self.keys:
                raise InvalidKeyError(key, message=f"is required by {self.distribution}")
        self._check_ranges()
        return self

    def _implied_distribution(self) -> str:
        if "value" in self.keys:
            return "constant"
        if "values" in self.keys:
            return "categorical"
        if self.min is None and self.max is None:
            raise ValueError("needs `value`, `values`, `min` and `max`, or a `distribution`")
        return "int_uniform" if isinstance(self.min, int) and isinstance(self.max, int) else "uniform"

    def _check_ranges(self) -> None:
        for key in ("q", "sigma", "a", "b"):
            if self.keys.get(key, 1) <= 0:
                raise InvalidKeyError(key, message="must be above 0")
        if "probabilities" in self.keys:
            if len(self.probabilities) != len(self.values):
                raise InvalidKeyError("probabilities", message="needs one entry for each of `values`")
            tolerance = min(_ROUNDING * len(self.values), _MAX_ROUNDING)
            if min(self.probabilities) < 0 or not math.isclose(sum(self.probabilities), 1, abs_tol=tolerance):
                raise InvalidKeyError("probabilities", message="must be 0 or more, and add up to 1")
        widest_draw = self.keys.get("mu", 0) + 9 * self.keys.get("sigma", 1)
        if self.distribution.endswith("log_normal") and widest_draw > _MAX_EXPONENT:
            raise ValueError("`mu` and `sigma` describe the value's natural logarithm, and these overflow")
        if self.min is None:
            return
        if self.min > self.max:
            raise InvalidKeyError("min", message=f"{self.min} is above max ({self.max}): swap them")
        if self.distribution.endswith("_values") and self.min <= 0:
            raise InvalidKeyError("min", message=f"must be above 0 for {self.distribution}")
        for key in ("min", "max"):
            bound = self.keys[key]
            if self.distribution == "int_uniform" and bound != int(bound):
                raise InvalidKeyError(key, message="must be a whole number for int_uniform")
            if self.distribution in EXPONENT_BOUNDS and abs(bound) > _MAX_EXPONENT:
                fix = f"to give the value itself, use {self.distribution}_values"
                raise InvalidKeyError(key, message=f"is a natural logarithm here, and overflows: {fix}")


def key_path(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return the path of a nested parameter's key in the sweep file."""
    return tuple(part for name in names for part in ("parameters", name))
