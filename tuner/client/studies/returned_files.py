"""Puts the files that an objective has written where they would be had it run in the caller's process."""

import time
import warnings
from datetime import datetime
from pathlib import Path

from tuner.client import downloading
from tuner.client.sweep import SweepTrial


class ReturnedFiles:
    """A file that anything else has changed since the sweep began, such as the study's database, stays."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._began = folder, time.time_ns()
        self._written: dict[str, int] = {}  # when, by name
        self._has_warned = False

    def copy(self, trial: SweepTrial) -> None:
        started = datetime.fromisoformat(trial.data["started_at"]).timestamp() * 1e9
        for name in trial.files:
            path = downloading.path_in(self._folder, name)
            changed_at = path.lstat().st_mtime_ns if path.is_symlink() or path.exists() else 0
            is_ours = changed_at == self._written.get(name)
            if changed_at > (started if is_ours else self._began):
                self._warn(name, "the last one's" if is_ours else "none of theirs")
            if is_ours or changed_at <= self._began:
                path.parent.mkdir(parents=True, exist_ok=True)
                self._written[name] = trial.download(path, name).stat().st_mtime_ns

    def _warn(self, name: str, kept: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"`{name}` was written by another process while a trial changed its own copy, so "
                f"{self._folder} has {kept}. Each trial's copy is among its `files`. To have trials use one "
                "file together, give its folder as `share`",
                stacklevel=1,
            )
