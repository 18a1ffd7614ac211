"""Gives a trial's process plain local paths, whatever the storage is."""

import shutil
import tempfile
import zipfile
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from tuner.artifacts import layout, secrets, unpacking
from tuner.artifacts.atomic import write_atomically
from tuner.artifacts.backends import Backend, Folder
from tuner.artifacts.layout import FILES, WORKING_FILES
from tuner.artifacts.outages import Outage, attempt
from tuner.runtime import workdir
from tuner.runtime.protocol import Ended, Event, Launch, Outcome, Saved, Stored

_SWEEPS_KEPT = 8


class Staging:
    """For one worker. A folder is used as it is. A bucket's files pass through a temporary folder."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._is_bucket = not isinstance(backend, Folder)
        self._root = backend.root if isinstance(backend, Folder) else Path(tempfile.mkdtemp(prefix="tuner-"))
        self._unpacked: list[Path] = []
        self._code_folders: dict[Path, Path] = {}  # by the key of the working directory
        self._own_folder: tuple[Path, Path] | None = (
            None  # with a bucket: the code, and the trial's mirror of it
        )

    def diagnose_local(self) -> str | None:
        """Why the folder in which trials run cannot be used now, if that is a folder of the storage."""
        return None if self._is_bucket else self._backend.diagnose()

    def prepare(self, launch: Launch) -> Launch:
        """Turn the launch's keys in the storage into local paths. Raises `Outage` or OSError."""
        job, root = launch.job, self._root
        assert job.folder is not None
        if reason := self.diagnose_local():
            raise Outage(reason)
        code = unpacking.code_folder(root / launch.code, launch.origin, launch.has_own_folder)
        self._code_folders[launch.code] = code
        values = attempt(partial(self._fetch_and_unpack, launch, job.folder, code), self._backend.diagnose)
        job = replace(job, folder=root / job.folder, storage=None if self._is_bucket else root)
        cache = _cache_folder(launch.code)
        return replace(launch, job=job, code=code, cache=cache, sealed_secrets=None, secrets=values)

    def end_sweep(self, code: Path) -> Path:
        """Remove the cached results of the sweep whose code has this key. Returns the code's local path."""
        shutil.rmtree(_cache_folder(code), ignore_errors=True)
        return self._code_folders.pop(code, self._root / code)

    def publish(self, folder: Path, event: Event) -> None:
        """Put the file that an event names in the storage. Raises `Outage` or OSError."""
        if not self._is_bucket:
            return
        if isinstance(event, Stored):
            attempt(partial(self._upload, folder / FILES / event.name), self._backend.diagnose)
        elif isinstance(event, Saved | Ended) and event.checkpoint:
            if isinstance(event, Saved) or event.outcome is Outcome.PAUSED:
                attempt(partial(self._save_own_folder, folder), self._backend.diagnose)
            attempt(partial(self._upload, folder / event.checkpoint), self._backend.diagnose)
            (self._root / folder / event.checkpoint).unlink()

    def close(self) -> None:
        if self._is_bucket:
            shutil.rmtree(self._root, ignore_errors=True)

    def _fetch_and_unpack(self, launch: Launch, folder: Path, code: Path) -> dict[str, str]:
        """Returns the sweep's secrets."""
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
                unpacking.remove(root / self._unpacked.pop(0))
        packed = launch.archive and root / launch.archive
        unpacking.prepare(packed, root / launch.code, code, launch.entry_file, launch.origin)
        if self._is_bucket:
            self._restore_own_folder(launch, folder, code)
        return secrets.unseal(self._backend, launch.sealed_secrets) if launch.sealed_secrets else {}

    def _restore_own_folder(self, launch: Launch, folder: Path, code: Path) -> None:
        """The trial may have run on another worker since it ran here."""
        if self._own_folder:
            shutil.rmtree(self._own_folder[1], ignore_errors=True)
        own = layout.own_working_directory(code, folder)
        self._own_folder = (code, own) if launch.has_own_folder and launch.job.leads else None
        if self._own_folder and launch.job.checkpoint and self._backend.modified(folder / WORKING_FILES):
            self._download(folder / WORKING_FILES)
            with zipfile.ZipFile(self._root / folder / WORKING_FILES) as file:
                file.extractall(own)

    def _save_own_folder(self, folder: Path) -> None:
        if self._own_folder and (names := [name for name, _ in workdir.new_files(*self._own_folder)]):
            with (
                write_atomically(self._root / folder / WORKING_FILES) as out,
                zipfile.ZipFile(out, "w") as file,
            ):
                for name in names:
                    with suppress(FileNotFoundError):  # the trial goes on after a periodic checkpoint
                        file.write(self._own_folder[1] / name, name)
            self._upload(folder / WORKING_FILES)

    def _download(self, key: Path) -> None:
        with self._backend.open(key) as source, write_atomically(self._root / key) as target:
            shutil.copyfileobj(source, target, 2**23)

    def _upload(self, key: Path) -> None:
        with (self._root / key).open("rb") as source:
            self._backend.put(key, source)


def _cache_folder(code: Path) -> Path:
    """All workers of a node share it. It is never in the storage, which may be remote."""
    return Path(tempfile.gettempdir(), f"tuner-cache-{code.name}")
