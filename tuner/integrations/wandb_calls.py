"""What wandb's calls mean in a trial. The real library and the stand-in share this."""

import itertools
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any

from tuner.errors import TrainingError
from tuner.reporting import logged, reports, series

_run_numbers = itertools.count(1)


def params() -> dict[str, Any]:
    return dict(json.loads(Path(os.environ[reports.PARAMS_VARIABLE]).read_text()))


def labels(options: Mapping[str, Any]) -> dict[str, Any]:
    """As under W&B's agent, the sweep's project and entity replace those that `wandb.init` is given."""
    return {key: os.environ.get(f"WANDB_{key.upper()}") or options.get(key) for key in ("project", "entity")}


class Calls:
    """The calls of one run. `forward` is given each change of its summary."""

    def __init__(self, forward: Callable[[dict[str, Any]], None] = lambda _: None) -> None:
        self.logged = logged.latest = logged.Logged()
        self.summary = Summary(self)
        self._forward = forward
        self._folder = f"wandb-run-{number}" if (number := next(_run_numbers)) > 1 else "wandb-run"
        reports.send("log", {}, None, True)  # ends the row of the run before

    def folder(self) -> str:
        """What the program saves here is among the trial's files."""
        path = Path(os.environ.get("TUNER_OUTPUT", ""), self._folder).absolute()
        path.mkdir(exist_ok=True)
        return str(path)

    def log(self, data: Mapping[str, Any], step: int | None, commit: bool | None) -> None:
        step = None if step is None else int(step)
        reports.send("log", self.logged.log(data, step, commit), step, commit)

    def define_metric(
        self,
        name: str,
        step_metric: Any = None,
        step_sync: Any = None,
        hidden: Any = None,
        summary: str | None = None,
        overwrite: bool | None = None,
        goal: str | None = None,
        **options: Any,
    ) -> None:
        """`best` and `goal` are of older releases of wandb."""
        best = {"minimize": "min", "maximize": "max"}.get(goal or "", "best")
        kinds = [kind.strip() for kind in (summary or "").lower().replace("best", best).split(",") if kind]
        series.define(self.logged.definitions, name, kinds, bool(overwrite))
        reports.send("define_metric", name, kinds, bool(overwrite))

    def summarize(self, values: Mapping[str, Any]) -> None:
        numbers = self.logged.set(values)
        self._forward({name: self.logged.values[name] for name in values})
        reports.send("summary", numbers)


def sweep(*args: Any, **kwargs: Any) -> str:
    """The sweep exists already."""
    return reports.sweep_id()


def agent(sweep_id: str, function: Callable[[], Any] | None = None, *args: Any, **kwargs: Any) -> None:
    """The script runs once for each trial, so its agent runs the function once."""
    if function is None:
        raise TrainingError("wandb.agent has no function: make the training script the sweep's `program`")
    function()
    sys.modules["wandb"].finish()


class Summary(MutableMapping[str, Any]):
    """Takes the place of `run.summary`, or of the nested dict at `path` in it."""

    _calls: Calls
    _path: tuple[str, ...]

    def __init__(self, calls: Calls, path: tuple[str, ...] = ()) -> None:
        vars(self).update(_calls=calls, _path=path)

    def update(self, values: Any = (), /, **named: Any) -> None:
        nested = dict(values, **named)
        for name in reversed(self._path):
            nested = {name: nested}
        self._calls.summarize(nested)

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def __getitem__(self, name: str) -> Any:
        value, path = self._given()[name], (*self._path, name)
        if isinstance(value, dict):
            return Summary(self._calls, path)
        shown = self._calls.logged.shown(".".join(map(str, path)), value)
        return _Kinds(shown) if isinstance(shown, dict) else shown

    def __delitem__(self, name: str) -> None:
        del self._given()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._given()))

    def __len__(self) -> int:
        return len(self._given())

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __reduce__(self) -> Any:
        return dict, (self._as_dict(),)

    def __repr__(self) -> str:
        return repr(self._as_dict())

    def _as_dict(self) -> dict[str, Any]:
        return {
            name: value._as_dict() if isinstance(value, Summary) else value for name, value in self.items()
        }

    def _given(self) -> dict[str, Any]:
        values = self._calls.logged.values
        for name in self._path:
            values = values[name]
        return values

    __setattr__ = __setitem__


class _Kinds(dict[str, float]):
    """A metric's summaries, which can also be read as `summary.loss.min`."""

    def __getattr__(self, kind: str) -> float:
        if kind not in self:
            raise AttributeError(kind)
        return self[kind]
