"""The SDK's objects for sweeps, trials and reports."""

import math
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
from tuner.client import notebook, weights
from tuner.client import progress as progress_bars
from tuner.client import rows as flat
from tuner.client.transport import Transport
from tuner.errors import (
    InputError,
    NotFoundError,
    ServiceError,
    TunerError,
    UnreachableError,
    WaitTimeoutError,
)
from tuner.metrics import Metrics
from tuner.states import State

if TYPE_CHECKING:
    import pandas

Model = TypeVar("Model")

_MAX_OUTAGE_SECONDS = 60
# The service is asked again after this long, in case it has missed the end. Proxies allow a request as long.
_WAIT_SECONDS = 10.0
_UPDATE_SECONDS = 0.5  # of a progress bar or a log


def route(collection: str, item: str, action: str = "") -> str:
    if not item.strip(".") or "/" in item:  # such an id would make the URL point at another route
        raise NotFoundError(f"there is no {collection[:-1]} {item!r}")
    return f"/{collection}/{quote(item, safe='')}{action}"


def _file_route(name: str) -> str:
    return "/files" + "".join(route("files", part).removeprefix("/files") for part in name.split("/"))


@dataclass(frozen=True)
class Report:
    """The metrics that a trial reported in one call of `trial.report`.

    Attributes:
        step: The number of training steps that the trial had completed. Without `trial.steps`, it is the
            last `step` that was given to `wandb.log`, or 0.
        metrics: The reported values by name. They may be NaN or infinite.

    Example:
        >>> curve = [(report.step, report.metrics["loss"]) for report in trial.reports()]
    """

    step: int
    metrics: Metrics


class _Handle(ABC):
    """The methods that `Sweep` and `SweepTrial` share."""

    _collection: ClassVar[str]

    def __init__(self, transport: Transport, data: dict[str, Any]) -> None:
        self._transport = transport
        self._load(data)

    def refresh(self, *, wait: float = 0) -> Self:
        """Fetch the current values of this object's attributes from the service.

        Args:
            wait: Let the service delay its answer by up to this many seconds, until the sweep or trial ends.

        Returns:
            This object.

        Raises:
            NotFoundError: The sweep has been deleted.

        Example:
            >>> sweep.refresh().state
            <State.RUNNING: 'running'>
        """
        return self._load(self._transport.json_at_end(self._route(), wait))

    def pause(self) -> Self:
        """Request a pause, and return without waiting for it.

        A running trial saves a checkpoint after its current step, and then releases its workers. `state`
        changes only after that. A script, or a function without `trial.steps`, runs to its end.

        Returns:
            This object.

        Raises:
            ConflictError: The sweep or trial has ended, or is being cancelled.

        Example:
            >>> sweep.pause()
        """
        return self._request_state("/pause")

    def resume(self) -> Self:
        """Request that a paused sweep or trial continues, and return without waiting for it.

        Returns:
            This object.

        Raises:
            ConflictError: The sweep or trial has ended or is being cancelled, or the trial is paused only
                because its whole sweep is.

        Example:
            >>> sweep.resume().wait()
        """
        return self._request_state("/resume")

    def cancel(self) -> Self:
        """Request cancellation, and return without waiting for it. Cancelling twice is not an error.

        Returns:
            This object.

        Raises:
            ConflictError: The sweep or trial has already ended in another state.

        Example:
            >>> sweep.cancel().wait().state
            <State.CANCELLED: 'cancelled'>
        """
        return self._request_state("/cancel")

    def wait(self, timeout: float | None = None, *, progress: bool = True) -> Self:
        """Block until the sweep or trial reaches a final state.

        A failure does not raise, so check `state` afterwards. A pause is not a final state.

        Args:
            timeout: The longest time to wait, in seconds. By default there is no limit.
            progress: Whether to show a progress bar. It appears only in a terminal or a notebook.

        Returns:
            This object, refreshed.

        Raises:
            WaitTimeoutError: The timeout has passed.
            ServiceError: The service has been failing or unreachable for a minute.
            UnreachableError: The sweep or trial is unfinished, and no service runs on TUNER_HOME.

        Example:
            >>> sweep.wait(timeout=600).state
            <State.COMPLETED: 'completed'>
        """
        with progress_bars.bar(progress) as show:
            for _ in self._refresh_until_ended(timeout, _UPDATE_SECONDS if show else _WAIT_SECONDS):
                if show:
                    show(self._progress())
        return self

    def events(self, after: int = 0) -> list[dict[str, Any]]:
        """Fetch the events of the trial, or of all the sweep's trials, oldest first.

        Args:
            after: Return only the events after the one with this `id`.

        Returns:
            A dict for each event, with `id`, `trial_id`, `type`, `time`, `step`, `workers` and `reason`.

        Raises:
            NotFoundError: The sweep has been deleted.

        Example:
            >>> [event["type"] for event in trial.events()]
            ['started', 'resized', 'completed']
        """
        return list(self._transport.items(self._route("/events"), cursor=after))

    def _request_state(self, action: str, **options: Any) -> Self:
        """Send a request that sets a target state. Such a request is idempotent, so it may be retried."""
        return self._load(self._transport.json("POST", self._route(action), repeatable=True, **options))

    def _refresh_until_ended(self, timeout: float | None, every: float) -> Iterator[None]:
        """Refresh now, at the end, and at least `every` so many seconds between. Yield after each refresh."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        failing_since, wait, pause = math.inf, 0.0, 0.02
        while True:
            asked_at = time.monotonic()
            try:
                self.refresh(wait=min(wait, deadline - asked_at))
            except ServiceError:
                failing_since = min(failing_since, time.monotonic(), asked_at + wait)
                if time.monotonic() - failing_since > _MAX_OUTAGE_SECONDS:
                    raise
            else:
                failing_since = math.inf
                yield
                if self.state.ended:
                    return
                if self._transport.is_offline:
                    raise UnreachableError(
                        f"{self.id} is {self.state}, and no service runs: start one with `tuner serve`"
                    )
            if time.monotonic() >= deadline:
                raise WaitTimeoutError(
                    f"{self._collection[:-1]} {self.id} is still {self.state} after {timeout} s"
                )
            if wait:  # a service that does not hold requests is polled
                time.sleep(max(0, min(asked_at + pause, deadline) - time.monotonic()))
            wait, pause = every, min(pause * 1.2, _UPDATE_SECONDS)

    @abstractmethod
    def _progress(self) -> progress_bars.Status: ...

    def _load(self, data: dict[str, Any]) -> Self:
        self.data = data
        self.id: str = data["id"]
        self.state = State(data["state"])
        self.error: str | None = data["error"]
        return self

    def _route(self, action: str = "") -> str:
        return route(self._collection, self.id, action)


class SweepTrial(_Handle):
    """One trial of a sweep, as the SDK sees it. The training function receives a `tuner.Trial` instead.

    Get one from `Sweep.trials`, `Sweep.best`, `Client.trial` or `Client.find`. The attributes are a
    snapshot, which `refresh` updates.

    Attributes:
        id: The trial's unique id.
        number: Its position in the sweep, counted from 0.
        seed: Its random seed.
        params: Its hyperparameters.
        state: Its `State`.
        error: Why it failed, or None.
        step: The number of training steps that it has completed.
        workers: Its current number of workers.
        metrics: The last reported value of each metric.
        digest: A hash of its final tracked state, or None. Equal digests mean bit-identical results.
        exact: True until a resize, a pause or a crash has lost state that its result depends on, or a setting
            has made that vary. Its sweep's `warnings` then say what. None for a trial of an older release.
        conditions: The library versions, device and thread count that it started with.
        lineage: Under population-based training, the trials whose training produced its state, oldest first.
        files: The size in bytes of each file that it saved, or left in its own folder, by name.
        bytes_sent: The bytes that its workers have sent to each other.
        communication_seconds: The time that its first worker has spent communicating, including waiting.
        matched: Whether its latest replay reproduced it, or None if no replay has a result.
        data: The JSON object that the REST API returned.

    Example:
        >>> best = sweep.best()
        >>> model = best.load(build_model(best.params))
    """

    _collection = "trials"

    def resize(self, workers: int | None) -> Self:
        """Pin the trial's number of workers. This returns before the resize, which does not change results.

        Args:
            workers: The number of workers, or None to let the allocator choose again.

        Returns:
            This trial.

        Raises:
            InputError: The number is outside the sweep's `workers.min` and `workers.max`, or the service is
                too small for it.
            ConflictError: The trial has ended.

        Example:
            >>> trial.resize(2)
        """
        return self._request_state("/resize", json={"workers": workers})

    def reports(self) -> list[Report]:
        """Fetch everything that the trial has reported.

        Returns:
            The reports, oldest first.

        Raises:
            NotFoundError: The sweep has been deleted.

        Example:
            >>> losses = [report.metrics["loss"] for report in trial.reports()]
        """
        items = self._transport.items(self._route("/reports"))
        return [Report(item["step"], metrics.decode(item["metrics"])) for item in items]

    def logs(self) -> str:
        """Fetch the trial's log.

        Returns:
            What its workers have written to standard output and standard error so far.

        Raises:
            NotFoundError: The sweep has been deleted.

        Example:
            >>> print(trial.logs())
        """
        return self._transport.text(self._route("/logs"))[0]

    def follow_logs(self, timeout: float | None = None) -> Iterator[str]:
        """Stream the trial's log from its beginning, until the trial ends.

        Args:
            timeout: The longest time to follow the log, in seconds. By default there is no limit.

        Yields:
            Pieces of the log. A piece may hold several lines.

        Raises:
            WaitTimeoutError: The timeout has passed.
            UnreachableError: The trial is unfinished, and no service runs on TUNER_HOME.

        Example:
            >>> for text in trial.follow_logs():
            ...     print(text, end="")
        """
        cursor = "0"
        for _ in self._refresh_until_ended(timeout, _UPDATE_SECONDS):
            text, cursor = self._log_after(cursor)
            if text:
                yield text

    def checkpoint(self) -> dict[str, Any]:
        """Download the latest checkpoint, and load it onto the CPU with `weights_only=True`.

        Returns:
            The checkpoint. Its "state" entry holds each tracked object, under its name in `trial.track`.

        Raises:
            NotFoundError: The trial has saved no checkpoint, or `keep_checkpoints` has removed it.
            TunerError: PyTorch is not installed.

        Example:
            >>> state_dict = trial.checkpoint()["state"]["model"]
        """
        with tempfile.TemporaryDirectory(prefix="tuner-") as folder:
            return weights.read(self.download(folder))

    def load(self, model: Model, name: str | None = None) -> Model:
        """Load the weights in the trial's latest checkpoint into a model.

        Args:
            model: A module with the same architecture as the one that the trial trained.
            name: The module's name in `trial.track`. The default is the one tracked module whose state dict
                has the same keys as the model's, or else the module named "model".

        Returns:
            The same model.

        Raises:
            NotFoundError: The trial has saved no checkpoint, or `keep_checkpoints` has removed it.
            InputError: No tracked module can be chosen, or its weights do not fit the model.

        Example:
            >>> model = trial.load(build_model(trial.params))
        """
        weights.load_into(model, self.checkpoint(), name)
        return model

    def replay(self) -> "SweepTrial":
        """Run the trial again, as a new sweep, to check that it gives the same result.

        Returns:
            The new trial. After it has ended, its `matched` says whether it reproduced this one.

        Raises:
            ConflictError: This trial is neither completed nor pruned.
            SpecError: The service is too small for the trial.

        Example:
            >>> trial.replay().wait().matched
            True
        """
        return SweepTrial(self._transport, self._transport.json("POST", self._route("/replay")))

    def download(self, path: str | os.PathLike[str], name: str | None = None) -> Path:
        """Download the latest checkpoint, or a file that the trial saved.

        Args:
            path: The file to write, or an existing folder to write into. An existing file is replaced.
            name: The name of one of `files`. By default the checkpoint is downloaded.

        Returns:
            The path of the written file. In a folder, a checkpoint is named after the trial's id.

        Raises:
            NotFoundError: The trial has no such file, or no checkpoint.
            InputError: The path cannot be written.

        Example:
            >>> trial.download("best.pt")
        """
        source = self._route("/checkpoint" if name is None else _file_route(name))
        default = f"{self.id}.pt" if name is None else name.rpartition("/")[2]
        target = Path(path) / default if Path(path).is_dir() else Path(path)
        try:
            with (
                self._transport.stream("GET", source) as response,
                write_atomically(target) as file,
            ):
                file.writelines(response.iter_bytes())
        except OSError as error:
            raise InputError(f"cannot write {target}: {error.strerror}") from error
        return target

    def _log_after(self, cursor: str) -> tuple[str, str]:
        return self._transport.text(self._route("/logs"), cursor=cursor)

    def _progress(self) -> progress_bars.Status:
        ended, detail = (
            int(self.state.ended),
            f"{self.state}, step {self.step} {metrics.display_all(self.metrics)}",
        )
        return progress_bars.Status(f"trial {self.number}", ended, ended or None, detail)

    def _load(self, data: dict[str, Any]) -> Self:
        self.number: int = data["number"]
        self.seed: int = data["seed"]
        self.params: dict[str, Any] = data["params"]
        self.step: int = data["step"]
        self.workers: int = data["workers"]
        self.metrics = metrics.decode(data["metrics"])
        self.digest: str | None = data["digest"]
        self.exact: bool | None = data.get("exact")  # an older service has none
        self.conditions: dict[str, str | int] = data["conditions"]
        self.lineage: list[dict[str, Any]] = data["lineage"]
        self.files: dict[str, int] = data["files"]
        self.bytes_sent: int = data["bytes_sent"]
        self.communication_seconds: float = data["communication_seconds"]
        self.matched: bool | None = data["replay"] and data["replay"]["matched"]
        return super()._load(data)

    def _repr_html_(self) -> str:
        return notebook.trial(self.data)

    def __repr__(self) -> str:
        return f"<SweepTrial {self.number} {self.state} params={self.params} metrics={self.metrics}>"


class Sweep(_Handle):
    """A submitted sweep.

    Get one from `Client.submit`, `Client.sweep`, `Client.sweeps` or `Client.find`. The attributes are a
    snapshot, which `refresh` updates.

    Attributes:
        id: The sweep's unique id.
        name: Its name, which need not be unique.
        state: Its `State`.
        spec: The sweep file as a dict, with defaults filled in.
        reason: Why it is waiting, or which limit ended it, or None.
        warnings: Doubtful settings in its file, and what the service noticed while it ran.
        error: Why it failed, or None.
        data: The JSON object that the REST API returned.

    Example:
        >>> sweep = tuner.Client().submit("sweep.yaml").wait()
        >>> print(sweep.best().params)
    """

    _collection = "sweeps"

    @property
    def ended_trials(self) -> int:
        """The number of trials that had reached a final state at the last refresh.

        Example:
            >>> sweep.refresh().ended_trials
            12
        """
        return sum(count for name, count in self.data["trial_counts"].items() if State(name).ended)

    def trials(self, start: int = 0, *, state: str | None = None) -> list[SweepTrial]:
        """Fetch the sweep's trials. A trial exists only once it has first been given workers.

        Args:
            start: Skip the trials whose number is below this.
            state: Return only trials in this state.

        Returns:
            The trials, sorted by number.

        Raises:
            InputError: `state` is not the name of a state, or `start` is negative.
            NotFoundError: The sweep has been deleted.

        Example:
            >>> errors = [trial.error for trial in sweep.trials(state="failed")]
        """
        filters: dict[str, Any] = ({"cursor": start - 1} if start else {}) | (
            {"state": state} if state else {}
        )
        items = self._transport.items(self._route("/trials"), **filters)
        return [SweepTrial(self._transport, item) for item in items]

    def best(self) -> SweepTrial | None:
        """Refresh the sweep, and return the trial whose last value of the sweep's metric is best.

        Only completed trials are compared. If no completed trial has a value, all trials are compared.

        Returns:
            The best trial, or None if the sweep has no `metric` or no trial has a value for it.

        Raises:
            NotFoundError: The sweep has been deleted.

        Example:
            >>> sweep.best().params
            {'lr': 0.01, 'width': 64}
        """
        best = self.refresh().data["best"]
        return SweepTrial(self._transport, best) if best else None

    def rows(self, *, reports: bool = False) -> list[dict[str, Any]]:
        """Fetch the results as flat dicts. Unlike `to_dataframe`, this does not need pandas.

        Args:
            reports: If True, return a row for each report instead of a row for each trial.

        Returns:
            The rows. Each has `number`, `id`, `step`, `params.NAME` and `metrics.NAME`. A trial's row also
            has `state`, `seconds`, `seed`, `digest`, `error` and `exact`.

        Raises:
            NotFoundError: The sweep has been deleted.

        Example:
            >>> [row["params.lr"] for row in sweep.rows()]
            [0.001, 0.01]
        """
        if not reports:
            return [flat.of_trial(trial.data) for trial in self.trials()]
        return [
            flat.of_report(t.data, each.step, each.metrics) for t in self.trials() for each in t.reports()
        ]

    def to_dataframe(self, *, reports: bool = False) -> "pandas.DataFrame":
        """Fetch the results as a pandas DataFrame.

        Args:
            reports: If True, return a row for each report instead of a row for each trial.

        Returns:
            A DataFrame with the columns that `rows` describes.

        Raises:
            TunerError: pandas is not installed.
            NotFoundError: The sweep has been deleted.

        Example:
            >>> sweep.to_dataframe().sort_values("metrics.loss").head()
        """
        return flat.data_frame(
            self.rows(reports=reports), flat.REPORT_COLUMNS if reports else flat.TRIAL_COLUMNS
        )

    def extend(self, trials: int = 0, *, time: float | str | None = None) -> Self:
        """Add trials or time to the sweep. If it has ended, it is queued again.

        The search continues from the results that it already has.

        Args:
            trials: The number of trials to add.
            time: The time to add to `time_budget`, in seconds or as text such as "30m".

        Returns:
            This sweep.

        Raises:
            InputError: Neither argument is given, one is invalid, or `time` is given for a sweep that has no
                `time_budget`.
            ConflictError: The sweep is a replay or is being cancelled, its grid has no points left, or it
                needs both more trials and more time and was given only one.

        Example:
            >>> sweep.extend(10).wait()
        """
        more = {"trials": trials, "time": time}
        return self._load(self._transport.json("POST", self._route("/extend"), json=more))

    def delete(self) -> None:
        """Delete the sweep permanently, with its trials, logs and checkpoints.

        Raises:
            ConflictError: The sweep has not ended.
            NotFoundError: The sweep has already been deleted.

        Example:
            >>> sweep.cancel().wait().delete()
        """
        self._transport.json("DELETE", self._route())

    def _progress(self) -> progress_bars.Status:
        ended = self.ended_trials
        detail = f"{self.state}, {ended} of {self.data['planned_trials']} trials"
        if best := self.data["best"]:
            metric = self.spec["metric"]["name"]
            detail += f", best {metric} {metrics.display(best['metrics'][metric])}"
            detail += " (not exact)" if best.get("exact") is False else ""
        return progress_bars.Status(self.name, ended, self.data["planned_trials"], detail)

    def _load(self, data: dict[str, Any]) -> Self:
        self.name: str = data["name"]
        self.spec: dict[str, Any] = data["spec"]
        self.reason: str | None = data["reason"]
        self.warnings: list[str] = data["warnings"]
        return super()._load(data)

    def _repr_html_(self) -> str:
        try:
            trials = [trial.data for trial in self.refresh().trials()]
        except TunerError:
            trials = []
        return notebook.sweep(self.data, trials)

    def __repr__(self) -> str:
        return f"<Sweep {self.id} {self.name!r} {self.state}>"
