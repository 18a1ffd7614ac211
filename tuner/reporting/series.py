"""The summaries of one metric's values, and which of them `wandb.define_metric` has asked for."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Self

from tuner.metrics import Counted

KINDS = ("min", "max", "mean", "first", "last")
SIGNS = {"min": -1, "max": 1}

Definitions = dict[str, list[str]]  # the kinds of summary, by a metric's name or a prefix with `*`


@dataclass
class Series:
    """Its fields are plain values, which a checkpoint can hold."""

    window: int | None = None  # of the mean
    count: int = 0
    total: float = 0.0
    recent: list[float] = field(default_factory=list)
    picked: dict[str, tuple[float, int]] = field(default_factory=dict)  # a value and its step, by kind
    stretch: tuple[int, float] = (0, 0.0)  # the count and sum of the values since the last rung, without NaN

    @classmethod
    def of(cls, state: Mapping[str, Any]) -> Self:
        return cls(**{name: copy(value) for name, value in state.items()})

    def state_dict(self) -> dict[str, Any]:
        return {name: copy(value) for name, value in vars(self).items()}

    def add(self, value: float, step: int = 0) -> None:
        self.count, self.total = self.count + 1, self.total + value
        if not math.isnan(value):
            self.stretch = self.stretch[0] + 1, self.stretch[1] + value
        if self.window:
            self.recent.append(value)
            del self.recent[: -self.window]
        self.picked.setdefault("first", (value, step))
        self.picked["last"] = value, step
        for kind, sign in SIGNS.items():
            before, _ = self.picked.get(kind, (math.nan, 0))
            if math.isnan(before) or sign * value > sign * before:
                self.picked[kind] = value, step

    def take_mean_of_stretch(self) -> float:
        (count, total), self.stretch = self.stretch, (0, 0.0)
        return total / count if count else math.nan

    def summary(self, kind: str) -> Counted:
        """`min` and `max` pass over NaN. A mean does not, since a training that diverged must not win."""
        if kind == "mean":
            return Counted(sum(self.recent) / len(self.recent) if self.window else self.total / self.count)
        value, step = self.picked[kind]
        return Counted(value, step if kind in SIGNS else None)


def define(definitions: Definitions, name: str, kinds: Sequence[str], overwrite: bool) -> None:
    definitions[name] = list(dict.fromkeys([*(() if overwrite else definitions.get(name, ())), *kinds]))


def defined_kinds(definitions: Mapping[str, list[str]], name: str) -> list[str] | None:
    """A metric's own definition replaces that of a prefix, even if it asks for no summary."""
    prefixes = (each for each in definitions if each.endswith("*") and name.startswith(each[:-1]))
    return definitions.get(name if name in definitions else max(prefixes, key=len, default=name))
