"""Gives a trial's process plain local paths, whatever the storage is."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from tuner.artifacts import archive
from tuner.artifacts.atomic import write_atomically
from tuner.artifacts.backends import Backend, Folder
from tuner.artifacts.layout import FILES
from tuner.runtime.protocol import Ended, Event, Launch, Saved, Stored

_SWEEPS_KEPT = 8


class Staging:
    """For one worker. A folder is used as it is. A bucket's files pass through a temporary folder."""

    def __init__(self, place: Backend) -> None:
        self._bucket = None if isinstance(place, Folder) else place
        self._root = place.root if isinstance(place, Folder) else Path(tempfile.mkdtemp(prefix="tuner-"))
        self._unpacked: list[Path] = []

    def prepare(self, launch: Launch) -> Launch:
        """From keys in the storage to paths here."""
        job, root = launch.job, self._root
        assert job.folder is not None
        if self._bucket:
            for stale in ("trials", "code"):
                shutil.rmtree(root / stale, ignore_errors=True)
            if launch.archive and not (root / launch.code).exists():
                self._fetch(launch.archive)
            if job.checkpoint and job.leads:
                self._fetch(job.folder / job.checkpoint)
            self._unpacked = [*(code for code in self._unpacked if code != launch.code), launch.code]
            if len(self._unpacked) > _SWEEPS_KEPT:
                shutil.rmtree(root / self._unpacked.pop(0), ignore_errors=True)
        archive.unpack(launch.archive and root / launch.archive, root / launch.code, launch.entry_file)
        return replace(launch, job=replace(job, folder=root / job.folder), code=root / launch.code)

    def publish(self, folder: Path, notice: Event) -> None:
        """Put the file that a notice names in the storage, before anybody hears of it."""
        if self._bucket is None:
            return
        if isinstance(notice, Stored):
            self._send(folder / FILES / notice.name)
        elif isinstance(notice, Saved | Ended) and notice.checkpoint:
            self._send(folder / notice.checkpoint)
            (self._root / folder / notice.checkpoint).unlink()

    def close(self) -> None:
        if self._bucket:
            shutil.rmtree(self._root, ignore_errors=True)

    def _fetch(self, key: Path) -> None:
        assert self._bucket is not None
        with self._bucket.open(key) as source, write_atomically(self._root / key) as target:
            shutil.copyfileobj(source, target, 2**23)

    def _send(self, key: Path) -> None:
        assert self._bucket is not None
        with (self._root / key).open("rb") as source:
            self._bucket.put(key, source)
