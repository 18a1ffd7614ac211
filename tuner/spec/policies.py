"""The sections that say how trials are judged: the metric, early stopping and population-based training."""

from collections.abc import Sequence
from itertools import count, takewhile
from typing import Literal, Self

from pydantic import Field, model_validator

from tuner.spec.parameters import Parameter
from tuner.spec.section import KeyMistake, Section
from tuner.spec.space import Leaf, Space

_LAST_RUNG = 10**9

_KEYS_OF = {
    "hyperband": ("min_iter", "max_iter", "s", "eta", "strict"),
    "median": ("min_iter", "every", "min_trials"),
}


class Metric(Section):
    name: str = Field(min_length=1)
    goal: Literal["minimize", "maximize"] = "minimize"
    target: float | None = Field(default=None, description="Once a trial reaches it, no new one starts.")

    def score(self, value: float) -> float:
        """Higher is better."""
        return value if self.goal == "maximize" else -value


class EarlyTerminate(Section):
    type: Literal["hyperband", "median"]
    min_iter: int | None = Field(default=None, ge=1, le=_LAST_RUNG)
    max_iter: int | None = Field(default=None, ge=2, le=_LAST_RUNG)
    s: int | None = Field(default=None, ge=1, le=100)
    eta: float | None = Field(default=None, ge=1.1, le=1000)
    every: int | None = Field(default=None, ge=1, le=_LAST_RUNG)
    min_trials: int | None = Field(default=None, ge=1)
    strict: bool | None = Field(default=None, description="W&B's. It has no effect here.")

    @model_validator(mode="after")
    def _has_rungs(self) -> Self:
        takes = _KEYS_OF[self.type]
        for key, value in self:
            if value is not None and key not in ("type", *takes):
                raise KeyMistake(key, message=f"not a key of {self.type}, which takes {', '.join(takes)}")
        if self.type == "median":
            self.min_iter, self.every = self.min_iter or 1, self.every or 1
            self.min_trials = self.min_trials or 3
            return self
        self.eta = self.eta or 3.0
        if self.min_iter and (self.max_iter or self.s):
            raise KeyMistake("min_iter", message="give either `min_iter`, or `max_iter` with `s`")
        if not self.min_iter and not (self.max_iter and self.s):
            key = "s" if self.max_iter else "min_iter"
            raise KeyMistake(key, message="is required: give either `min_iter`, or `max_iter` with `s`")
        return self

    @property
    def rungs(self) -> Sequence[int]:
        """The counts of reports at which a trial is judged, in rising order."""
        first, eta = self.min_iter or 1, self.eta
        if eta is None:
            return range(first, _LAST_RUNG + 1, self.every or 1)
        if self.max_iter and self.s:
            marks = [self.max_iter / eta**i for i in range(1, self.s + 1)]
        else:
            marks = list(takewhile(lambda mark: mark <= _LAST_RUNG, (first * eta**i for i in count())))
        return sorted({max(1, int(mark)) for mark in marks})


class Pbt(Section):
    interval: int = Field(default=1, ge=1, le=_LAST_RUNG, description="Reports in a generation.")
    quantile: float = Field(default=0.25, gt=0, le=0.5)
    resample: float = Field(default=0.25, ge=0, le=1)
    mutate: list[str] | None = Field(default=None, min_length=1)

    @property
    def generations(self) -> Sequence[int]:
        """The counts of reports at which the population is compared."""
        return range(self.interval, _LAST_RUNG + 1, self.interval)

    def mutated(self, space: Space) -> list[Leaf]:
        if self.mutate is None:
            leaves = [leaf for leaf in space.leaves if _is_real_valued(leaf.parameter)]
        else:
            try:
                named = {leaf for label in self.mutate for leaf in space.under(label)}
            except ValueError as error:
                raise KeyMistake("pbt", "mutate", message=str(error)) from None
            leaves = [leaf for leaf in space.leaves if leaf in named]
        if leaves := [leaf for leaf in leaves if leaf.parameter.distribution != "constant"]:
            return leaves
        message = "must name a parameter that varies, and that may change in mid-training"
        raise KeyMistake("pbt", "mutate", message=message)


def _is_real_valued(parameter: Parameter) -> bool:
    """Whole numbers and names tend to shape the model, which inherited weights would then not fit."""
    if parameter.choices is not None:
        kinds = set(map(type, parameter.choices))
        return float in kinds and kinds <= {int, float}
    return parameter.step is None or parameter.step != int(parameter.step)
