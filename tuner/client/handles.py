"""Sweeps and trials as the SDK gives them. Attributes are as of the last call that fetched them."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self
from urllib.parse import quote

from tuner import metrics
from tuner.client.transport import Transport
from tuner.errors import InputError, NotFoundError, WaitTimeoutError
from tuner.metrics import Metrics
from tuner.states import State
from tuner.storage.atomic import write_atomically


def route(collection: str, item: str, action: str = "") -> str:
    if not item.strip(".") or "/" in item:  # it would name another route
        raise NotFoundError(f"there is no {collection[:-1]} {item!r}")
    return f"/{collection}/{quote(item, safe='')}{action}"


@dataclass(frozen=True)
class Report:
    step: int
    metrics: Metrics


class _Handle:
    _collection: ClassVar[str]

    def __init__(self, transport: Transport, data: dict[str, Any]) -> None:
        self._transport = transport
        self._load(data)

    def refresh(self) -> Self:
        return self._load(self._transport.json("GET", self._route()))

    def pause(self) -> Self:
        """Ask for a pause. `state` follows once the workers have saved, between two steps."""
        return self._load(self._transport.json("POST", self._route("/pause")))

    def resume(self) -> Self:
        return self._load(self._transport.json("POST", self._route("/resume")))

    def cancel(self) -> Self:
        return self._load(self._transport.json("POST", self._route("/cancel")))

    def wait(self, timeout: float | None = None) -> Self:
        """Block until it has ended, in whatever state. A paused one has not ended."""
        deadline = None if timeout is None else time.monotonic() + timeout
        pause = 0.02
        while not self.refresh().state.ended:
            left = pause if deadline is None else deadline - time.monotonic()
            if left <= 0:
                raise WaitTimeoutError(
                    f"{self._collection[:-1]} {self.id} is still {self.state} after {timeout} s"
                )
            time.sleep(min(pause, left))
            pause = min(pause * 1.2, 0.5)
        return self

    def events(self, after: int = 0) -> list[dict[str, Any]]:
        """Oldest first: all, or those after the one with this `id`."""
        return list(self._transport.items(self._route("/events"), cursor=after))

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
        return self._load(self._transport.json("POST", self._route("/resize"), json={"workers": workers}))

    def reports(self) -> list[Report]:
        items = self._transport.items(self._route("/reports"))
        return [Report(item["step"], metrics.decode(item["metrics"])) for item in items]

    def logs(self) -> str:
        return self._transport.text(self._route("/logs"))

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

    def trials(self, start: int = 0) -> list[SweepTrial]:
        """In order of number: all, or those from number `start` on."""
        items = self._transport.items(self._route("/trials"), **({"cursor": start - 1} if start else {}))
        return [SweepTrial(self._transport, item) for item in items]

    def best(self) -> SweepTrial | None:
        """The completed trial with the best last value. Until one has completed, the best of all."""
        best = self.refresh().data["best"]
        return SweepTrial(self._transport, best) if best else None

    def extend(self, trials: int = 0, *, time: float | str | None = None) -> Self:
        """Add trials, or time to its budget, also after it has ended. The search keeps what it has learnt."""
        more = {"trials": trials, "time": time}
        return self._load(self._transport.json("POST", self._route("/extend"), json=more))

    def delete(self) -> None:
        """Remove a sweep that has ended, with its trials and their checkpoints."""
        self._transport.json("DELETE", self._route())

    def _load(self, data: dict[str, Any]) -> Self:
        self.name: str = data["name"]
        self.spec: dict[str, Any] = data["spec"]
        self.reason: str | None = data["reason"]
        return super()._load(data)

    def __repr__(self) -> str:
        return f"<Sweep {self.id} {self.name!r} {self.state}>"
