"""The sections that control how trials are compared: metrics, constraints, early stopping and
population-based training.
"""

import math
from collections.abc import Sequence
from itertools import count, takewhile
from typing import Annotated, Any, Literal, Self

from pydantic import Field, WrapValidator, field_validator, model_validator

from tuner.metrics import Bound, Objective
from tuner.spec import patterns
from tuner.spec.parameters import Parameter
from tuner.spec.section import IGNORED, InvalidKeyError, Section
from tuner.spec.space import Leaf, Space

_MAX_RUNG = 10**9
_MAX_WINDOW = 100_000

# Under `auto`, a trial gives its value at each check, and is compared with the others at each rung.
AUTO_RUNGS: tuple[int, ...] = tuple(3**power for power in range(19))
_AUTO_CHECKS = sorted({round(3 ** (quarters / 4)) for quarters in range(73)})

_KEYS_OF = {
    "auto": (),
    "hyperband": ("min_iter", "max_iter", "s", "eta", "promote", "strict"),
    "median": ("min_iter", "every", "min_trials", "promote"),
}


class Metric(Section):
    name: str = Field(min_length=1)
    goal: Literal["minimize", "maximize"] = "minimize"
    summary: Literal["last", "best", "mean"] | None = Field(
        default=None,
        description="Whether a trial counts by its last report of the metric, its best, or their mean. By "
        "default the last, unless the program sets the summary with wandb.",
    )
    window: int | None = Field(
        default=None,
        ge=1,
        le=_MAX_WINDOW,
        description="How many last reports a mean is taken over. By default all.",
    )
    target: float | None = Field(
        default=None, description="No new trial starts after a trial reaches this value."
    )
    pattern: str | None = Field(
        default=None,
        max_length=500,
        description="A regular expression that finds the metric in a script's line. Its group is the number.",
    )
    impute: str | None = Field(default=None, description=IGNORED)
    impute_while_running: str | bool | None = Field(default=None, description=IGNORED)

    @field_validator("pattern")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        if pattern is not None:
            patterns.check_groups(pattern)
        return pattern

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if self.window and self.summary != "mean" and not self.name.endswith(".mean"):
            raise InvalidKeyError("window", message="is the length of a mean: add `summary: mean`")
        return self

    @property
    def objective(self) -> Objective:
        return Objective(self.name, int(self.score(1)), self.summary, self.window)

    def score(self, value: float) -> float:
        """Convert a value of the metric to a score for which higher is always better."""
        return value if self.goal == "maximize" else -value

    def reaches_target(self, value: float) -> bool:
        return self.target is not None and self.score(value) >= self.score(self.target)


class Constraint(Section):
    name: str = Field(min_length=1)
    min: float | None = Field(default=None, allow_inf_nan=False)
    max: float | None = Field(default=None, allow_inf_nan=False)

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("needs `min`, `max` or both")
        if self.bound.low > self.bound.high:
            raise InvalidKeyError("min", message=f"is above `max` ({self.bound.high:g})")
        return self

    @property
    def bound(self) -> Bound:
        low, high = -math.inf if self.min is None else self.min, math.inf if self.max is None else self.max
        return Bound(self.name, low, high)


class EarlyTerminate(Section):
    type: Literal["auto", "hyperband", "median"] = Field(
        description="`auto` is the recommended rule, and has nothing to set."
    )
    min_iter: int | None = Field(default=None, ge=1, le=_MAX_RUNG)
    max_iter: int | None = Field(default=None, ge=2, le=_MAX_RUNG)
    s: int | None = Field(default=None, ge=1, le=100)
    eta: float | None = Field(default=None, ge=1.1, le=1000)
    promote: bool | None = Field(
        default=None, description="A trial that misses a rung's cut waits, and goes on if it gets within it."
    )
    every: int | None = Field(default=None, ge=1, le=_MAX_RUNG)
    min_trials: int | None = Field(default=None, ge=1)
    strict: bool | None = Field(default=None, description=IGNORED)

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        takes = _KEYS_OF[self.type]
        for key, value in self:
            if value is not None and key not in ("type", *takes):
                listed = ", ".join(takes) or "none: remove it, or use type: hyperband"
                raise InvalidKeyError(key, message=f"not a key of {self.type}, which takes {listed}")
        if self.type == "auto":
            return self
        if self.type == "median":
            self.min_iter, self.every = self.min_iter or 1, self.every or 1
            self.min_trials = self.min_trials or 3
            return self
        self.eta = self.eta or 3.0
        if not self.min_iter and not (self.max_iter and self.s):
            key = "s" if self.max_iter else "min_iter"
            raise InvalidKeyError(key, message="is required: give either `min_iter`, or `max_iter` with `s`")
        return self

    @property
    def rungs(self) -> Sequence[int]:
        """The report counts at which early stopping decides whether a trial continues, in ascending order."""
        if self.type == "auto":
            return _AUTO_CHECKS
        first, eta = self.min_iter or 1, self.eta
        if eta is None:
            return range(first, _MAX_RUNG + 1, self.every or 1)
        if self.max_iter and self.s and not self.min_iter:
            marks = [self.max_iter / eta**i for i in range(1, self.s + 1)]
        else:
            marks = list(takewhile(lambda mark: mark <= _MAX_RUNG, (first * eta**i for i in count())))
        return sorted({max(1, int(mark)) for mark in marks})


RECOMMENDED_STOPPING = EarlyTerminate(type="auto")


def _rule_or_false(value: Any, _: object) -> EarlyTerminate | Literal[False]:
    """A union would report each mistake twice."""
    return False if value is False else EarlyTerminate.model_validate(value)


EarlyTerminateOrFalse = Annotated[EarlyTerminate | Literal[False], WrapValidator(_rule_or_false)]


class Pbt(Section):
    interval: int = Field(default=1, ge=1, le=_MAX_RUNG, description="The number of reports per generation.")
    quantile: float = Field(default=0.25, gt=0, le=0.5)
    resample: float = Field(default=0.25, ge=0, le=1)
    mutate: list[str] | None = Field(default=None, min_length=1)

    @property
    def generations(self) -> Sequence[int]:
        """The report counts at which the trials of the population are compared."""
        return range(self.interval, _MAX_RUNG + 1, self.interval)

    def mutated(self, space: Space) -> list[Leaf]:
        """Return the parameters that PBT may change: those under `mutate`, or by default the real-valued
        ones.
        """
        if self.mutate is None:
            leaves = [leaf for leaf in space.leaves if _is_real_valued(leaf.parameter)]
        else:
            try:
                named = {leaf for label in self.mutate for leaf in space.under(label)}
            except ValueError as error:
                raise InvalidKeyError("pbt", "mutate", message=str(error)) from None
            leaves = [leaf for leaf in space.leaves if leaf in named]
        if leaves := [leaf for leaf in leaves if leaf.parameter.distribution != "constant"]:
            return leaves
        message = "must name a parameter that varies, and that may change during training"
        raise InvalidKeyError("pbt", "mutate", message=message)


def _is_real_valued(parameter: Parameter) -> bool:
    """Integers and strings often set the model's architecture, so mutating them would break inherited
    weights.
    """
    if parameter.choices is not None:
        kinds = set(map(type, parameter.choices))
        return float in kinds and kinds <= {int, float}
    return parameter.step is None or parameter.step != int(parameter.step)
