"""The SDK's objects for a sweep and for a trial. Each returns the other."""

import json
from typing import TYPE_CHECKING, Any, Self

from tuner import metrics
from tuner.client import notebook, uploads
from tuner.client import progress as progress_bars
from tuner.client import rows as flat
from tuner.client.handles import Handle, route
from tuner.client.results import TrialResults
from tuner.client.submission import StrPath
from tuner.errors import TunerError
from tuner.spec import loading
from tuner.states import State

if TYPE_CHECKING:
    import pandas


class Sweep(Handle):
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
        time_budget: Its time budget in seconds, with what `extend` has added, or None.
        source: What it is a rerun or a fork of, or None. A dict with the `kind`, the other sweep's `id` and
            `name`, and for a fork the `trial_id` and `trial_number`.
        git: The project's `commit` at submission, and in `dirty` whether it had changes. None without git.
        derived: Its reruns and the forks of its trials, as such dicts.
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

    def trials(self, start: int = 0, *, state: str | None = None) -> list["SweepTrial"]:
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
        items = self._transport.items(self._route("/trials"), few_files=True, **filters)
        return [SweepTrial(self._transport, item) for item in items]

    def best(self) -> "SweepTrial | None":
        """Refresh the sweep, and return the feasible trial with the best `value`.

        Only completed trials are compared, and under `summary: best` also pruned ones. If none of those has a
        value, all trials are compared. Under `repeats`, it is the best trial of the best configuration.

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

    def pareto(self) -> list["SweepTrial"]:
        """Fetch the Pareto front: the feasible results that no other trial beats in all the `metrics`.

        Returns:
            The front's trials. The best in the first objective comes first.

        Raises:
            NotFoundError: The sweep has been deleted.

        Example:
            >>> [(trial.metrics["accuracy"], trial.metrics["latency"]) for trial in sweep.pareto()]
            [(0.93, 40), (0.88, 12)]
        """
        return [SweepTrial(self._transport, item) for item in self._transport.items(self._route("/pareto"))]

    def savings(self) -> dict[str, Any] | None:
        """Estimate what `early_terminate: {type: auto}` would have saved, from the sweep's own curves.

        Returns:
            `stopped_trials`, `share_of_reports`, `seconds`, `keeps_best`, `best_value` and a `message`. None
            unless the sweep has completed without early stopping, and its trials have learning curves.

        Example:
            >>> sweep.savings()["keeps_best"]
            True
        """
        found: dict[str, Any] | None = self._transport.json("GET", self._route("/savings"))
        return found

    def configurations(self) -> list[dict[str, Any]]:
        """Fetch each set of parameters, with the mean and spread of its `repeats`.

        Returns:
            A dict for each, best first, with `params`, `mean`, `std`, `feasible`, and in `trials` their ids.

        Raises:
            NotFoundError: The sweep has been deleted.

        Example:
            >>> sweep.configurations()[0]["mean"]
            0.912
        """
        items = self._transport.items(self._route("/configurations"))
        return [item | metrics.decode({key: item[key] for key in ("mean", "std")}) for item in items]

    def rows(self, *, reports: bool = False) -> list[dict[str, Any]]:
        """Fetch the results as flat dicts. Unlike `to_dataframe`, this does not need pandas.

        Args:
            reports: If True, return a row for each report instead of a row for each trial.

        Returns:
            The rows. Each has `number`, `id`, `step`, `params.NAME` and `metrics.NAME`. A trial's row also
            has `state`, `seconds`, `seed`, `digest`, `error` and `exact`, and where the sweep uses them,
            `value`, `best_step`, `feasible`, `repeat` and `attributes.NAME`.

        Raises:
            NotFoundError: The sweep has been deleted.

        Example:
            >>> [row["params.lr"] for row in sweep.rows()]
            [0.001, 0.01]
        """
        if not reports:
            return flat.of_trials([trial.data for trial in self.trials()], self.spec)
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

    def extend(
        self, trials: int = 0, *, time: float | str | None = None, code: StrPath | None = None
    ) -> Self:
        """Add trials or time to the sweep. If it has ended, it is queued again.

        The search continues from the results that it already has. Trials that are added to an ended sweep
        take the place of those that it had planned and never started, and a grid ends at its last point.
        Until the next refresh, `data["effect"]` says what will run.

        Args:
            trials: The number of trials to add.
            time: The time to add to `time_budget`, in seconds or as text such as "30m".
            code: A folder to upload for the new trials. Without it they run the earlier upload, and a
                warning says if the sweep's folder has changed since.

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
        more = {"trials": trials, "time": time} | uploads.new_code(self._transport, code)
        self._load(self._transport.json("POST", self._route("/extend"), json=more))
        if code is None:
            uploads.warn_if_changed(self._transport, self.spec, self.data["code"])
        return self

    def stop(self) -> Self:
        """Start no new trial, and let those that have started go on to their ends. `extend` adds more.

        Returns:
            This sweep.

        Raises:
            ConflictError: The sweep has ended.

        Example:
            >>> sweep.stop().wait().state
            <State.COMPLETED: 'completed'>
        """
        return self._request_state("/stop")

    def retry(self, code: StrPath | None = None) -> Self:
        """Run the failed trials again, under their own numbers. If the sweep has ended, it is queued again.

        A sweep that had stopped for its failures then goes on with the rest of its trials, even if the failed
        ones have since been retried one by one.

        Args:
            code: A folder with mended code. The failed trials then start from the beginning, and trials that
                are yet to be created run it too. Without it, they go on from their last checkpoints.

        Returns:
            This sweep.

        Raises:
            ConflictError: There is nothing to retry, or the sweep is being cancelled or has spent its time.
            InputError: The folder cannot be uploaded, or lacks what the sweep runs.

        Example:
            >>> sweep.retry(code=".").wait()
        """
        body = uploads.new_code(self._transport, code)
        self._load(self._transport.json("POST", self._route("/retry"), json=body))
        if code is None:
            uploads.warn_if_changed(self._transport, self.spec, self.data["code"])
        return self

    def rerun(self, top: int = 3, repeats: int = 5) -> "Sweep":
        """Run the best configurations again in a new sweep, on fresh seeds and without early stopping.

        Args:
            top: The number of configurations.
            repeats: The number of trials of each.

        Returns:
            The new sweep.

        Raises:
            ConflictError: The sweep has no best trial, or its best trials took over other trials' states.
            InputError: A number is not from 1 to 1,000.

        Example:
            >>> sweep.rerun(top=3, repeats=5).wait().configurations()[0]["params"]
            {'lr': 0.01, 'width': 64}
        """
        body = {"top": top, "repeats": repeats}
        return Sweep(self._transport, self._transport.json("POST", self._route("/rerun"), json=body))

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
            detail += f", best {metric} {metrics.display(flat.value_of(best, metric))}"
            detail += " (not exact)" if best["exact"] is False else ""
        return progress_bars.Status(self.name, ended, self.data["planned_trials"], detail)

    def _load(self, data: dict[str, Any]) -> Self:
        self.name: str = data["name"]
        self.spec: dict[str, Any] = data["spec"]
        self.reason: str | None = data["reason"]
        self.warnings: list[str] = data["warnings"]
        self.time_budget: float | None = data["time_budget"]
        self.source: dict[str, Any] | None = data["source"]
        self.git: dict[str, Any] | None = data["git"]
        self.derived: list[dict[str, Any]] = data["derived"]
        return super()._load(data)

    def _repr_html_(self) -> str:
        try:
            trials = [trial.data for trial in self.refresh().trials()]
        except TunerError:
            trials = []
        return notebook.sweep(self.data, trials)

    def __repr__(self) -> str:
        return f"<Sweep {self.id} {self.name!r} {self.state}>"


class SweepTrial(TrialResults):
    """One trial of a sweep, as the SDK sees it. The training function receives a `tuner.Trial` instead.

    Get one from `Sweep.trials`, `Sweep.best`, `Client.trial` or `Client.find`. The attributes are a
    snapshot, which `refresh` updates.

    Attributes:
        id: The trial's unique id.
        number: Its position in the sweep, counted from 0.
        seed: Its random seed.
        params: Its hyperparameters, with those that its objective has asked for.
        attributes: What its objective has given to `set_user_attr`, as JSON.
        state: Its `State`.
        error: Why it failed, or None.
        step: The number of training steps that it has completed.
        workers: Its current number of workers.
        metrics: The last reported value of each metric.
        value: The value of the sweep's metric by which it ranks, or None.
        best_step: The step of that value if the trial counts by its best report, or None.
        feasible: Whether it keeps the sweep's `constraints`, or None while that is unknown.
        repeat: Which of its configuration's `repeats` it is, counted from 0.
        reason: Why it is suspended at a rung, or None.
        digest: A hash of its final tracked state, or None. Equal digests mean bit-identical results.
        exact: True until a resize, a pause or a crash has lost state that its result depends on, or a setting
            has made that vary. Its sweep's `warnings` then say what. None for a trial of an older release.
        conditions: The library versions, device and thread count that it started with. Its `packages` has
            the version of each installed package that it has imported.
        lineage: Under population-based training, the trials whose training produced its state, oldest first.
        peak_memory: The most bytes that one of its workers was seen to take, or None.
        bytes_sent: The bytes that its workers have sent to each other.
        communication_seconds: The time that its first worker has spent communicating, including waiting.
        matched: Whether its latest replay reproduced it, or None if no replay has a result.
        data: The JSON object that the REST API returned.

    Example:
        >>> best = sweep.best()
        >>> model = best.load(build_model(best.params))
    """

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

    def retry(self, code: StrPath | None = None) -> Self:
        """Run a failed trial again, under its own number. If its sweep has ended, that is queued again.

        Args:
            code: A folder with mended code, with which the trial starts from the beginning. Without it, the
                trial goes on from its last checkpoint.

        Returns:
            This trial.

        Raises:
            ConflictError: The trial has not failed, or its sweep is being cancelled or has spent its time.
            InputError: The folder cannot be uploaded, or lacks what the sweep runs.

        Example:
            >>> trial.retry(code=".").wait()
        """
        body = uploads.new_code(self._transport, code)
        self._load(self._transport.json("POST", self._route("/retry"), json=body))
        if code is None:
            spec = self._transport.json("GET", route("sweeps", self.data["sweep_id"]))["spec"]
            uploads.warn_if_changed(self._transport, spec, self.data["code"])
        return self

    def fork(self, /, **params: Any) -> Sweep:
        """Start a new sweep of one trial, which goes on from this trial's last state.

        Args:
            **params: The parameters to change. The values may lie outside the search space. Give nested
                parameters as a dict.

        Returns:
            The new sweep.

        Raises:
            ConflictError: The trial has no checkpoint that can resume with other parameters.
            InputError: The trial has no such parameter, or a number is given another kind of value.

        Example:
            >>> longer = sweep.best().fork(epochs=50).wait().best()
        """
        body = {"params": json.loads(loading.as_json(params))}
        return Sweep(self._transport, self._transport.json("POST", self._route("/fork"), json=body))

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
        self.attributes: dict[str, Any] = data["attributes"]
        self.step: int = data["step"]
        self.workers: int = data["workers"]
        self.metrics = metrics.decode(data["metrics"])
        self.value = None if data["value"] is None else float(data["value"])
        self.best_step: int | None = data["best_step"]
        self.feasible: bool | None = data["feasible"]
        self.repeat: int = data["repeat"]
        self.reason: str | None = data["reason"]
        self.digest: str | None = data["digest"]
        self.exact: bool | None = data["exact"]
        self.conditions: dict[str, Any] = data["conditions"]
        self.lineage: list[dict[str, Any]] = data["lineage"]
        self.peak_memory: int | None = data["peak_memory"]
        self.bytes_sent: int = data["bytes_sent"]
        self.communication_seconds: float = data["communication_seconds"]
        self.matched: bool | None = data["replay"] and data["replay"]["matched"]
        return super()._load(data)

    def _repr_html_(self) -> str:
        return notebook.trial(self.data, self.files)

    def __repr__(self) -> str:
        return f"<SweepTrial {self.number} {self.state} params={self.params} metrics={self.metrics}>"
