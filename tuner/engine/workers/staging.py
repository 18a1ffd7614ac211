"""Gives a trial's process plain local paths, whatever the storage is."""

import shutil
import socket
import tempfile
import zipfile
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from tuner.artifacts import layout, secrets
from tuner.artifacts.atomic import write_atomically
from tuner.artifacts.backends import Backend, Folder
from tuner.artifacts.layout import FILES, WORKING_TAR, WORKING_ZIP
from tuner.artifacts.outages import Outage, attempt
from tuner.runtime import workdir
from tuner.runtime.launch import Launch
from tuner.runtime.protocol import Ended, Event, Kept, Outcome, Saved, Stored
from tuner.workspace import keeping, transfer, unpacking
from tuner.workspace.folders import Folders, Record, remove

_UPLOADS_AT_ONCE = 4  # each takes up to 20 MB
_LASTING_FOLDER = "/var/tmp"  # a worker's temporary folder is removed with the service
_SWEEPS_KEPT = 8


class Staging:
    """For one worker. A folder is used as it is. A bucket's files pass through a temporary folder."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._is_bucket = not isinstance(backend, Folder)
        self._root = backend.root if isinstance(backend, Folder) else Path(tempfile.mkdtemp(prefix="tuner-"))
        self._unpacked: list[Path] = []
        self._code_folders: dict[Path, Path] = {}  # by the key of the working directory
        self._folders: dict[Path, Folders] = {}  # with a bucket: of the trials on this disk, by their keys
        self._archived: set[Path] = set()  # those of them for which the bucket has an archive to replace

    def diagnose_local(self) -> str | None:
        """Why the folder in which trials run cannot be used now, if that is a folder of the storage."""
        return None if self._is_bucket else self._backend.diagnose()

    def prepare(self, launch: Launch, others: Collection[Launch] = ()) -> Launch:
        """Turn the launch's keys in the storage into local paths. Raises `Outage` or OSError.

        `others` are earlier results of this, whose processes still need their files.
        """
        job, root = launch.job, self._root
        assert job.folder is not None
        if reason := self.diagnose_local():
            raise Outage(reason)
        code = unpacking.code_folder(root / launch.code, launch.origin, launch.has_own_folder)
        self._code_folders[launch.code] = code
        cache, storage = _cache_folder(launch.code), None if self._is_bucket else root
        local = replace(launch, job=replace(job, folder=root / job.folder, storage=storage), code=code)
        values = attempt(partial(self._fetch_and_unpack, launch, local, others), self._backend.diagnose)
        shared = cache / "shared" if self._is_bucket else None
        return replace(local, cache=cache, shared_root=shared, sealed_secrets=None, secrets=values)

    def end_sweep(self, code: Path) -> Path:
        """Remove the cached results of the sweep whose code has this key. Returns the code's local path."""
        shutil.rmtree(_cache_folder(code), ignore_errors=True)
        return self._code_folders.pop(code, self._root / code)

    def publish(self, launch: Launch, event: Event) -> None:
        """Put the file that an event names in the storage. Raises `Outage` or OSError."""
        if not self._is_bucket:
            return
        folder = self._key_of(launch)
        if isinstance(event, Stored):
            attempt(partial(self._upload, folder / FILES / event.name), self._backend.diagnose)
        elif isinstance(event, Saved | Ended) and event.checkpoint:
            if isinstance(event, Saved) or event.outcome is Outcome.PAUSED:
                attempt(partial(self._save_folders, launch), self._backend.diagnose)
            attempt(partial(self._upload, folder / event.checkpoint), self._backend.diagnose)
            (self._root / folder / event.checkpoint).unlink()

    def keep(self, launch: Launch, saved: Collection[str], unsent: Collection[Stored], goes_on: bool) -> Kept:
        """Store what a leader has left, and the `unsent` files that it saved during an outage."""
        kept = workdir.keep(launch, {*saved, *(each.name for each in unsent)})
        if not self._is_bucket:
            return kept
        folder, names = self._key_of(launch), kept.files | {each.name: each.size for each in unsent}
        try:
            if goes_on and launch.job.is_resumable:
                self._save_folders(launch)
            if launch.has_run:
                layout.drop_files(self._backend, folder, saved)
            with ThreadPoolExecutor(_UPLOADS_AT_ONCE) as pool:  # each thread has only one file at a time
                parts = (
                    [*names][first::_UPLOADS_AT_ONCE] for first in range(min(len(names), _UPLOADS_AT_ONCE))
                )
                list(pool.map(partial(self._upload_new, folder / FILES), parts))
        except OSError as error:
            kept, names = Kept(problem=f"the bucket failed ({error})" if names else kept.problem), {}
        if kept.problem:
            cause = kept.problem.partition(". Look in ")[0]
            return Kept(
                names, problem=f"{cause}. Look in {self._set_aside(launch)} on {socket.gethostname()}"
            )
        checksums = kept.checksums | {each.name: each.checksum for each in unsent}
        return replace(kept, files=names, checksums=checksums, has_folder=kept.has_folder or launch.has_run)

    def close(self) -> None:
        if self._is_bucket:
            remove(self._root)

    def _fetch_and_unpack(self, launch: Launch, local: Launch, others: Collection[Launch]) -> dict[str, str]:
        """Returns the sweep's secrets."""
        root, folder = self._root, self._key_of(local)
        if self._is_bucket:
            in_use = {self._key_of(each) for each in others if each.job.leads}
            for key in self._folders.keys() - in_use:  # it may run on another worker before it next runs here
                keeping.discard(self._folders.pop(key))
            self._archived &= in_use
            remove(*(each for each in root.glob("trials/*") if each.relative_to(root) not in in_use))
            remove(root / "code")
            if launch.archive and not (root / launch.code).exists():
                self._download(launch.archive)
            if launch.job.checkpoint and launch.job.leads:
                self._download(folder / launch.job.checkpoint)
            self._unpacked = [*(code for code in self._unpacked if code != launch.code), launch.code]
            if len(self._unpacked) > _SWEEPS_KEPT and not others:
                unpacking.remove(root / self._unpacked.pop(0))
        packed = launch.archive and root / launch.archive
        unpacking.prepare(packed, root / launch.code, local.code, launch.entry_file, launch.origin)
        if self._is_bucket and launch.job.leads:
            self._folders[folder] = workdir.folders_of(local)
            if launch.resumes:
                self._archived.add(folder)
                self._restore_folders(folder, self._folders[folder])
            elif launch.has_run:
                self._backend.remove_folder(folder / layout.WORKING)
        return secrets.unseal(self._backend, launch.sealed_secrets) if launch.sealed_secrets else {}

    def _restore_folders(self, folder: Path, folders: Folders) -> None:
        if self._backend.modified(folder / WORKING_TAR):
            with self._backend.open(folder / WORKING_TAR) as source:
                transfer.unpack(source, folders)
        elif self._backend.modified(folder / WORKING_ZIP):
            self._download(folder / WORKING_ZIP)
            with zipfile.ZipFile(self._root / folder / WORKING_ZIP) as file:
                file.extractall(folders.own)
            Record().write(folders.trial)

    def _save_folders(self, launch: Launch) -> None:
        with tempfile.TemporaryFile(dir=self._root) as packed:
            if transfer.pack(workdir.folders_of(launch), packed) or self._key_of(launch) in self._archived:
                self._archived.add(self._key_of(launch))
                packed.seek(0)
                self._backend.put(self._key_of(launch) / WORKING_TAR, packed)

    def _set_aside(self, launch: Launch) -> Path:
        """Move the trial's folders to where they outlast this worker, if there is room."""
        folders = workdir.folders_of(launch)
        with suppress(OSError):
            place = Path(tempfile.mkdtemp(prefix="tuner-", dir=_LASTING_FOLDER))
            for path in filter(Path.exists, (folders.own, folders.outputs, folders.trial / FILES)):
                shutil.move(path, place)
            return place
        return self._root

    def _key_of(self, launch: Launch) -> Path:
        assert launch.job.folder is not None
        return launch.job.folder.relative_to(self._root)

    def _download(self, key: Path) -> None:
        with self._backend.open(key) as source, write_atomically(self._root / key) as target:
            shutil.copyfileobj(source, target, 2**23)

    def _upload(self, key: Path, *, is_new: bool = False) -> None:
        with (self._root / key).open("rb") as source:
            self._backend.put(key, source, is_new=is_new)

    def _upload_new(self, folder: Path, names: list[str]) -> None:
        for name in names:
            self._upload(folder / name, is_new=True)


def _cache_folder(code: Path) -> Path:
    """All workers of a node share it. It is never in the storage, which may be remote."""
    return Path(tempfile.gettempdir(), f"tuner-cache-{code.name}")
