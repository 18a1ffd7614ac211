"""Sweeps and trials as the SDK gives them. Attributes are as of the last call that fetched them."""

import os
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar
from urllib.parse import quote

from tuner import metrics
from tuner.artifacts.atomic import write_atomically
from tuner.client import progress as bars
from tuner.client import rows as flat
from tuner.client import weights
from tuner.client.transport import Transport
from tuner.errors import InputError, NotFoundError, ServiceError, UnreachableError, WaitTimeoutError
from tuner.metrics import Metrics
from tuner.states import State

if TYPE_CHECKING:
    import pandas

Model = TypeVar("Model")

_OUTAGE_SECONDS = 60


def route(collection: str, item: str, action: str = "") -> str:
    if not item.strip(".") or "/" in item:  # it would name another route
        raise NotFoundError(f"there is no {collection[:-1]} {item!r}")
    return f"/{collection}/{quote(item, safe='')}{action}"


@dataclass(frozen=True)
class Report:
    step: int
    metrics: Metrics


class _Handle(ABC):
    _collection: ClassVar[str]

    def __init__(self, transport: Transport, data: dict[str, Any]) -> None:
        self._transport = transport
        self._load(data)

    def refresh(self) -> Self:
        return self._load(self._transport.json("GET", self._route()))

    def pause(self) -> Self:
        """Ask for a pause. `state` follows once the workers have saved, between two steps."""
        return self._ask("/pause")

    def resume(self) -> Self:
        return self._ask("/resume")

    def cancel(self) -> Self:
        return self._ask("/cancel")

    def wait(self, timeout: float | None = None, *, progress: bool = True) -> Self:
        """Block until it has ended, in whatever state. A paused one has not ended.

        A terminal or a notebook shows a progress bar. The service may be away for a minute meanwhile.
        """
        with bars.bar(progress) as show:
            for _ in self._polls(timeout):
                show(self._standing())
        return self

    def events(self, after: int = 0) -> list[dict[str, Any]]:
        """Oldest first: all, or those after the one with this `id`."""
        return list(self._transport.items(self._route("/events"), cursor=after))

    def _ask(self, action: str, **options: Any) -> Self:
        """For a state to be in, so asking twice does no harm."""
        return self._load(self._transport.json("POST", self._route(action), repeatable=True, **options))

    def _polls(self, timeout: float | None) -> Iterator[None]:
        """Yields after each refresh, the last time once it has ended."""
        began = answered = time.monotonic()
        pause = 0.02
        while True:
            try:
                self.refresh()
            except ServiceError:
                if time.monotonic() - answered > _OUTAGE_SECONDS:
                    raise
            else:
                answered = time.monotonic()
                yield
                if self.state.ended:
                    return
                if self._transport.is_offline:
                    raise UnreachableError(
                        f"{self.id} is {self.state}, and no service runs: start one with `tuner serve`"
                    )
            left = pause if timeout is None else began + timeout - time.monotonic()
            if left <= 0:
                raise WaitTimeoutError(
                    f"{self._collection[:-1]} {self.id} is still {self.state} after {timeout} s"
                )
            time.sleep(min(pause, left))
            pause = min(pause * 1.2, 0.5)

    @abstractmethod
    def _standing(self) -> bars.Standing: ...

    def _load(self, data: dict[str, Any]) -> Self:
        self.data = data  # the JSON, as the service gave it
        self.id: str = data["id"]
        self.state = State(data["state"])
        self.error: str | None = data["error"]
        return self

    def _route(self, action: str = "") -> str:
        return route(self._collection, self.id, action)


class SweepTrial(_Handle):
    """A trial of a sweep, seen from outside. (`tuner.Trial` is what its training function is given.)"""

    _collection = "trials"

    def resize(self, workers: int | None) -> Self:
        """Pin the number of workers, or with None hand it back to the allocator."""
        return self._ask("/resize", json={"workers": workers})

    def reports(self) -> list[Report]:
        items = self._transport.items(self._route("/reports"))
        return [Report(item["step"], metrics.decode(item["metrics"])) for item in items]

    def logs(self) -> str:
        return self._transport.text(self._route("/logs"))[0]

    def follow_logs(self, timeout: float | None = None) -> Iterator[str]:
        """What it has printed, and then what it prints, until it has ended."""
        cursor = "0"
        for _ in self._polls(timeout):
            text, cursor = self._transport.text(self._route("/logs"), cursor=cursor)
            if text:
                yield text

    def checkpoint(self) -> dict[str, Any]:
        """The latest one, on the CPU. What the trial tracked is under "state"."""
        with tempfile.TemporaryDirectory(prefix="tuner-") as folder:
            return weights.read(self.download(folder))

    def load(self, model: Model, name: str | None = None) -> Model:
        """Put the trial's weights into this model. `name` is what `trial.track` called it, if several fit."""
        weights.load_into(model, self.checkpoint()["state"], name)
        return model

    def replay(self) -> "SweepTrial":
        """Run this finished trial again. Once the returned rerun has ended, its `matched` has the answer."""
        return SweepTrial(self._transport, self._transport.json("POST", self._route("/replay")))

    def download(self, path: str | os.PathLike[str], name: str | None = None) -> Path:
        """Fetch the latest checkpoint, or one of `files` by name, to this file or into this folder."""
        source = self._route("/checkpoint" if name is None else route("files", name))
        target = Path(path) / (name or f"{self.id}.pt") if Path(path).is_dir() else Path(path)
        try:
            with (
                self._transport.stream("GET", source) as response,
                write_atomically(target) as file,
            ):
                file.writelines(response.iter_bytes())
        except OSError as error:
            raise InputError(f"cannot write {target}: {error.strerror}") from error
        return target

    def _standing(self) -> bars.Standing:
        ended, detail = (
            int(self.state.ended),
            f"{self.state}, step {self.step} {metrics.display_all(self.metrics)}",
        )
        return bars.Standing(f"trial {self.number}", ended, ended or None, detail)

    def _load(self, data: dict[str, Any]) -> Self:
        self.number: int = data["number"]
        self.seed: int = data["seed"]
        self.params: dict[str, Any] = data["params"]
        self.step: int = data["step"]
        self.workers: int = data["workers"]
        self.metrics = metrics.decode(data["metrics"])
        self.digest: str | None = data["digest"]
        self.conditions: dict[str, str | int] = data["conditions"]
        self.lineage: list[dict[str, Any]] = data["lineage"]
        self.files: dict[str, int] = data["files"]
        self.bytes_sent: int = data["bytes_sent"]
        self.communication_seconds: float = data["communication_seconds"]
        self.matched: bool | None = data["replay"] and data["replay"]["matched"]
        return super()._load(data)

    def __repr__(self) -> str:
        return f"<SweepTrial {self.number} {self.state} params={self.params} metrics={self.metrics}>"


class Sweep(_Handle):
    _collection = "sweeps"

    @property
    def ended_trials(self) -> int:
        return sum(count for name, count in self.data["trial_counts"].items() if State(name).ended)

    def trials(self, start: int = 0, *, state: str | None = None) -> list[SweepTrial]:
        """In order of number: all, or those from number `start` on."""
        wanted: dict[str, Any] = ({"cursor": start - 1} if start else {}) | (
            {"state": state} if state else {}
        )
        items = self._transport.items(self._route("/trials"), **wanted)
        return [SweepTrial(self._transport, item) for item in items]

    def best(self) -> SweepTrial | None:
        """The completed trial with the best last value. Until one has completed, the best of all."""
        best = self.refresh().data["best"]
        return SweepTrial(self._transport, best) if best else None

    def rows(self, *, reports: bool = False) -> list[dict[str, Any]]:
        """A flat dict for each trial or each report, with keys such as `params.lr` and `metrics.loss`."""
        if not reports:
            return [flat.of_trial(trial.data) for trial in self.trials()]
        return [
            flat.of_report(t.data, each.step, each.metrics) for t in self.trials() for each in t.reports()
        ]

    def to_dataframe(self, *, reports: bool = False) -> "pandas.DataFrame":
        return flat.data_frame(
            self.rows(reports=reports), flat.REPORT_COLUMNS if reports else flat.TRIAL_COLUMNS
        )

    def extend(self, trials: int = 0, *, time: float | str | None = None) -> Self:
        """Add trials, or time to its budget, also after it has ended. The search keeps what it has learnt."""
        more = {"trials": trials, "time": time}
        return self._load(self._transport.json("POST", self._route("/extend"), json=more))

    def delete(self) -> None:
        """Remove a sweep that has ended, with its trials and their checkpoints."""
        self._transport.json("DELETE", self._route())

    def _standing(self) -> bars.Standing:
        ended = self.ended_trials
        detail = f"{self.state}, {ended} of {self.data['planned_trials']} trials"
        if best := self.data["best"]:
            metric = self.spec["metric"]["name"]
            detail += f", best {metric} {metrics.display(best['metrics'][metric])}"
        return bars.Standing(self.name, ended, self.data["planned_trials"], detail)

    def _load(self, data: dict[str, Any]) -> Self:
        self.name: str = data["name"]
        self.spec: dict[str, Any] = data["spec"]
        self.reason: str | None = data["reason"]
        return super()._load(data)

    def __repr__(self) -> str:
        return f"<Sweep {self.id} {self.name!r} {self.state}>"
