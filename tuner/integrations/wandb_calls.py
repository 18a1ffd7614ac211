"""What wandb's calls mean in a trial. The real library and the stand-in share this."""

import json
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tuner.errors import TrainingError
from tuner.runtime import reports


def params() -> dict[str, Any]:
    return dict(json.loads(Path(os.environ[reports.PARAMS_VARIABLE]).read_text()))


def log(summary: "Summary", data: Mapping[str, Any], step: int | None, commit: bool | None) -> None:
    dict.update(summary, data)
    reports.send("log", reports.numbers_in(data), None if step is None else int(step), commit)


def end_row() -> None:
    reports.send("log", {}, None, True)


def define_metric(name: str, *args: Any, summary: str | None = None, **options: Any) -> None:
    if summary and summary not in ("last", "none", "copy"):
        reports.send("define_metric", name, summary)


def sweep(*args: Any, **kwargs: Any) -> str:
    """The sweep exists already."""
    return "tuner"


def agent(sweep_id: str, function: Callable[[], Any] | None = None, *args: Any, **kwargs: Any) -> None:
    """The script runs once for each trial, so its agent runs the function once."""
    if function is None:
        raise TrainingError("wandb.agent has no function: make the training script the sweep's `program`")
    function()
    sys.modules["wandb"].finish()


class Summary(dict[str, Any]):
    """Takes the place of `run.summary`. `forward` is given each change."""

    def __init__(self, forward: Callable[[dict[str, Any]], None] = lambda _: None) -> None:
        super().__init__()
        vars(self)["_forward"] = forward

    def update(self, values: Any = (), /, **named: Any) -> None:
        values = dict(values, **named)
        super().update(values)
        self._forward(values)
        reports.send("summary", reports.numbers_in(values))

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        return _Section(value, lambda changed: self.update({name: changed})) if type(value) is dict else value

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __reduce__(self) -> Any:
        return dict, (dict(self),)

    def _as_dict(self) -> dict[str, Any]:
        return dict(self)

    __setattr__ = __setitem__


class _Section(Summary):
    """A nested dict of the summary."""

    def __init__(self, values: dict[str, Any], replace: Callable[[dict[str, Any]], None]) -> None:
        super().__init__(replace)
        dict.update(self, values)

    def update(self, values: Any = (), /, **named: Any) -> None:
        dict.update(self, values, **named)
        self._forward(dict(self))
