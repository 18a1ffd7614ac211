"""What a sweep has if its `entrypoint` is an Optuna objective, and how one is recognized in the code."""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from tuner.artifacts import selection
from tuner.runtime.launch import StudyFacts
from tuner.spec import installed
from tuner.spec.section import Section
from tuner.suggesting.ranges import Range

MAX_FILES = 2000

_ASKS = re.compile(rb"suggest_(float|int|categorical|(log|discrete_)?uniform)")


class _Numbers(Section):
    type: Literal["float", "int"]
    low: float
    high: float
    step: float | None = Field(gt=0)
    log: bool


class Enqueued(Section):
    number: int
    attributes: dict[str, Any] = Field(default={})


class EarlierTrial(Section):
    number: int
    params: dict[str, Any]
    state: Literal["completed", "pruned"]
    reports: int = Field(ge=0)
    metrics: dict[str, float | Literal["Infinity", "-Infinity"]]


class Study(Section):
    """The study to which `tuner.optimize` adds the sweep's trials."""

    name: str
    attributes: dict[str, Any] = Field(default={})
    enqueued: list[Enqueued] = Field(default=[], description="Its trials that the sweep's first ones run.")
    next_number: int = Field(default=0, ge=0, description="Its number for the trial after those.")
    # These are stored apart from the sweep file, as the results of `warm_start` are.
    trials: list[EarlierTrial] = Field(default=[], exclude=True, description="For `bayes` to learn from.")
    ranges: dict[str, Range] = Field(default={}, exclude=True, description="Of those trials' parameters.")

    @field_validator("ranges")
    @classmethod
    def _check_ranges(cls, ranges: dict[str, Range]) -> dict[str, Range]:
        for name, each in ranges.items():
            if "choices" in each:
                is_valid = isinstance(each["choices"], list) and len(each["choices"]) > 0
            else:
                numbers = _Numbers.model_validate(each)
                is_valid = numbers.low <= numbers.high and (
                    not numbers.log or numbers.low > (numbers.step or 0) / 2
                )
            if not is_valid:
                raise ValueError(f"the range of {name!r} has no value")
        return ranges

    def facts_for(self, number: int) -> StudyFacts:
        if number < len(self.enqueued):
            own = self.enqueued[number]
            return StudyFacts(self.name, own.number, self.attributes, own.attributes)
        return StudyFacts(self.name, self.next_number + number - len(self.enqueued), self.attributes, {})


def is_in(sources: Iterable[bytes]) -> bool:
    """Whether any of these files, which may be pickles, names one of Optuna's `suggest_*` methods."""
    return any(map(_ASKS.search, islice(sources, MAX_FILES)))


def is_in_path(path: Path) -> bool:
    with suppress(OSError):
        files = selection.files(path, ()) if path.is_dir() else [path]
        return is_in(each.read_bytes() for each in files if each.suffix == ".py")
    return False


def is_in_installed(entrypoint: str) -> bool:
    """For the package of `package.module:function`."""
    source = entrypoint.rpartition(":")[0]
    return not source.endswith(".py") and is_in(installed.python_files(source).values())
