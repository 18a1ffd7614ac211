"""Gives a trial's process plain local paths, whatever the storage is."""

import shutil
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from tuner.artifacts import archive
from tuner.artifacts.atomic import write_atomically
from tuner.artifacts.backends import Backend, Folder
from tuner.artifacts.layout import FILES
from tuner.artifacts.outages import Outage, attempt
from tuner.runtime.protocol import Ended, Event, Launch, Saved, Stored

_SWEEPS_KEPT = 8


class Staging:
    """For one worker. A folder is used as it is. A bucket's files pass through a temporary folder."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._is_bucket = not isinstance(backend, Folder)
        self._root = backend.root if isinstance(backend, Folder) else Path(tempfile.mkdtemp(prefix="tuner-"))
        self._unpacked: list[Path] = []

    def diagnose_local(self) -> str | None:
        """Why the folder in which trials run cannot be used now, if that is a folder of the storage."""
        return None if self._is_bucket else self._backend.diagnose()

    def prepare(self, launch: Launch) -> Launch:
        """Turn the launch's keys in the storage into local paths. Raises `Outage` or OSError."""
        job, root = launch.job, self._root
        assert job.folder is not None
        if reason := self.diagnose_local():
            raise Outage(reason)
        attempt(partial(self._fetch_and_unpack, launch, job.folder), self._backend.diagnose)
        job = replace(job, folder=root / job.folder, storage=None if self._is_bucket else root)
        return replace(launch, job=job, code=root / launch.code, cache=_cache_folder(launch.code))

    def end_sweep(self, code: Path) -> Path:
        """Remove the cached results of the sweep whose code has this key. Returns the code's local path."""
        shutil.rmtree(_cache_folder(code), ignore_errors=True)
        return self._root / code

    def publish(self, folder: Path, event: Event) -> None:
        """Put the file that an event names in the storage. Raises `Outage` or OSError."""
        if not self._is_bucket:
            return
        if isinstance(event, Stored):
            attempt(partial(self._upload, folder / FILES / event.name), self._backend.diagnose)
        elif isinstance(event, Saved | Ended) and event.checkpoint:
            attempt(partial(self._upload, folder / event.checkpoint), self._backend.diagnose)
            (self._root / folder / event.checkpoint).unlink()

    def close(self) -> None:
        if self._is_bucket:
            shutil.rmtree(self._root, ignore_errors=True)

    def _fetch_and_unpack(self, launch: Launch, folder: Path) -> None:
        root = self._root
        if self._is_bucket:
            for stale in ("trials", "code"):
                shutil.rmtree(root / stale, ignore_errors=True)
            if launch.archive and not (root / launch.code).exists():
                self._download(launch.archive)
            if launch.job.checkpoint and launch.job.leads:
                self._download(folder / launch.job.checkpoint)
            self._unpacked = [*(code for code in self._unpacked if code != launch.code), launch.code]
            if len(self._unpacked) > _SWEEPS_KEPT:
                shutil.rmtree(root / self._unpacked.pop(0), ignore_errors=True)
        archive.unpack(launch.archive and root / launch.archive, root / launch.code, launch.entry_file)

    def _download(self, key: Path) -> None:
        with self._backend.open(key) as source, write_atomically(self._root / key) as target:
            shutil.copyfileobj(source, target, 2**23)

    def _upload(self, key: Path) -> None:
        with (self._root / key).open("rb") as source:
            self._backend.put(key, source)


def _cache_folder(code: Path) -> Path:
    """All workers of a node share it. It is never in the storage, which may be remote."""
    return Path(tempfile.gettempdir(), f"tuner-cache-{code.name}")
