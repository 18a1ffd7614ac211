"""Fetches what a trial has produced: its reports, its log, its checkpoint and its files."""

import os
import tarfile
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from tuner import metrics
from tuner.artifacts import file_names
from tuner.client import downloading, weights
from tuner.client.handles import UPDATE_SECONDS, Handle
from tuner.errors import NotFoundError, ServiceError
from tuner.metrics import Metrics

Model = TypeVar("Model")


def _file_route(name: str) -> str:
    if {"", ".", ".."} & {*name.split("/")}:  # such a name would make the URL point at another route
        raise NotFoundError(f"there is no file {name!r}")
    return f"/files/{quote(name, errors='backslashreplace')}"


@dataclass(frozen=True)
class Report:
    """The metrics that a trial reported in one call of `trial.report`.

    Attributes:
        step: The number of training steps that the trial had completed. Without `trial.steps`, it is the
            last `step` that was given by `wandb.log` or a Trainer, or 0.
        metrics: The reported values by name. They may be NaN or infinite.

    Example:
        >>> curve = [(report.step, report.metrics["loss"]) for report in trial.reports()]
    """

    step: int
    metrics: Metrics


class TrialResults(Handle):
    """The methods of `SweepTrial` that fetch what the trial has produced."""

    _collection = "trials"

    @property
    def files(self) -> dict[str, int]:
        """The size in bytes of each file that it saved, or left in its own folder, by name.

        A list of trials leaves out very long lists of files. Such a one is fetched when it is first used.

        Example:
            >>> trial.files
            {'best.pt': 44776202}
        """
        if self.data["files"] is None:
            self.data["files"] = self._transport.json("GET", self._route())["files"]
        files: dict[str, int] = self.data["files"]
        return files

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
        for _ in self._refresh_until_ended(timeout, UPDATE_SECONDS):
            text, cursor = self._log_after(cursor)
            if text:
                yield text

    def checkpoint(self) -> dict[str, Any]:
        """Download the latest checkpoint, and load it onto the CPU with `weights_only=True`.

        Under `summary: best`, its state is that of the best report.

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

    def download(self, path: str | os.PathLike[str], name: str | None = None) -> Path:
        """Download the latest checkpoint, or a file that the trial saved.

        Args:
            path: The file to write, or a folder to write into, which must exist or end in `/`. An existing
                file is replaced.
            name: The name of one of `files`. By default the checkpoint is downloaded.

        Returns:
            The path of the written file. In a folder, a checkpoint is named after the trial's id.

        Raises:
            NotFoundError: The trial has no such file, or no checkpoint.
            InputError: The path cannot be written.
            ServiceError: The download broke off. Nothing was written.

        Example:
            >>> trial.download("best.pt")
        """
        source = self._route("/checkpoint" if name is None else _file_route(name))
        default = f"{self.id}.pt" if name is None else name.rpartition("/")[2]
        is_folder = Path(path).is_dir() or os.fspath(path).endswith(("/", os.sep))
        target = downloading.path_in(Path(path), default) if is_folder else Path(path)
        with self._transport.stream("GET", source) as response:
            downloading.save(response.iter_bytes(), target)
        return target

    def download_files(self, folder: str | os.PathLike[str], pattern: str = "*") -> list[Path]:
        """Refresh the trial, and download its `files` with their paths.

        If the service's storage could not take some of the trial's files, a warning says where they are.

        Args:
            folder: The folder to write into. It is made if necessary, and files in it are replaced.
            pattern: A file's path, a folder, or else a glob, in which `*` also matches `/`.

        Returns:
            The paths of the written files, sorted by name.

        Raises:
            NotFoundError: No file matches.
            InputError: A file cannot be written, or a link in the folder would lead it outside.
            ServiceError: The download broke off. The files that were written are whole.

        Example:
            >>> trial.download_files("best", "adapter")
            [PosixPath('best/adapter/adapter_config.json'), PosixPath('best/adapter/adapter_model.bin')]
        """
        expected, done, cause = file_names.matching(self.refresh().files, pattern), set[str](), None
        source = self._route(f"/archive?pattern={quote(pattern, errors='backslashreplace')}")
        try:
            with self._transport.stream("GET", source) as response:
                if left := unquote(response.headers.get("X-Files-Left", "")):
                    warnings.warn(f"some files are not in the service's storage: {left}", stacklevel=2)
                done.update(downloading.unpack(response.iter_bytes(), Path(folder)))
        except (ServiceError, tarfile.TarError) as error:
            if isinstance(error, ServiceError) and not done:
                raise
            cause = error
        missing = {name: size for name, size in expected.items() if name not in done}
        if missing or cause:
            raise ServiceError(
                f"the download is incomplete: {cause or 'the archive ended early'}. "
                f"Not written: {file_names.some(missing) or 'files that the trial has just saved'}"
            ) from cause
        return [Path(folder, name) for name in sorted(done)]

    def _log_after(self, cursor: str) -> tuple[str, str]:
        return self._transport.text(self._route("/logs"), cursor=cursor)
