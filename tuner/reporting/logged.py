"""What a program can read back from its wandb run: the step and the summary."""

import os
from collections.abc import Mapping
from typing import Any

from tuner.reporting import reports, series
from tuner.reporting.series import Definitions, Series

FIRST_STEP_VARIABLE = "TUNER_FIRST_STEP"  # set when a resumable trial goes on


class Logged:
    """What one run has been given."""

    def __init__(self) -> None:
        self.step = int(os.environ.get(FIRST_STEP_VARIABLE, 0))  # of the next row
        self.values: dict[str, Any] = {}  # the latest, nested as they were given
        self.definitions: Definitions = {}
        self._series: dict[str, Series] = {}

    def log(self, data: Mapping[str, Any], step: int | None, commit: bool | None) -> dict[str, float]:
        """Returns the numbers in `data`."""
        self.step = max(self.step, step or 0) + bool(commit or (commit is None and step is None))
        _merge(self.values, data)
        for name, value in (numbers := reports.numbers_in(data)).items():
            self._series.setdefault(name, Series()).add(value)
        return numbers

    def set(self, data: Mapping[str, Any]) -> dict[str, float]:
        """Returns the numbers in `data`. As in W&B, they end their metrics' definitions."""
        _merge(self.values, data)
        for name in (numbers := reports.numbers_in(data)):
            self.definitions[name] = []
        return numbers

    def shown(self, name: str, value: Any) -> Any:
        """A metric that has summaries shows those in place of its latest value."""
        kinds = [kind for kind in series.defined_kinds(self.definitions, name) or () if kind in series.KINDS]
        if not kinds or name not in self._series:
            return value
        return {kind: self._series[name].summary(kind).value for kind in kinds}

    def state_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "values": _only_numbers(self.values),
            "definitions": dict(self.definitions),
            "series": {name: each.state_dict() for name, each in self._series.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.step, self.definitions = state["step"], dict(state["definitions"])
        self._series = {name: Series.of(each) for name, each in state["series"].items()}
        _merge(self.values, state["values"])


latest = Logged()  # this process's latest run, which a trial's checkpoints hold


def _merge(values: dict[str, Any], data: Mapping[str, Any]) -> None:
    for name, value in data.items():
        if isinstance(value, Mapping):
            if not isinstance(values.get(name), dict):
                values[name] = {}
            _merge(values[name], value)
        else:
            values[name] = value


def _only_numbers(values: Mapping[str, Any]) -> dict[str, Any]:
    named = {str(name): value for name, value in values.items() if isinstance(name, str)}
    nested = {name: _only_numbers(value) for name, value in named.items() if isinstance(value, dict)}
    return nested | reports.numbers_in({name: named[name] for name in named if name not in nested})
