"""The keys of code, checkpoints and trials' files in the storage."""

import re
import time
from collections.abc import Collection, Container, Iterable
from pathlib import Path

from tuner.artifacts.backends import MARKER, Backend, Folder, backend_at
from tuner.errors import ServiceError

# Beside a trial's checkpoints: what it gave to `trial.save` or has left, and what it needs to go on.
FILES, WORKING = "files", "working"

# With a bucket: the trial's own folder and TUNER_OUTPUT, at its last checkpoint. Format 0005 has the zip.
WORKING_TAR, WORKING_ZIP = Path(WORKING, "folders.tar"), Path(WORKING, "files.zip")

_TOP = (MARKER, "code", "trials")

# Code is uploaded before the sweep that names it is submitted.
_UPLOAD_GRACE_SECONDS = 3600


def code(digest: str) -> Path:
    return Path("code", f"{digest}.zip")


def trial_folder(trial_id: str) -> Path:
    return Path("trials", trial_id)


def checkpoint_step(name: str | None) -> int:
    """The step from which a trial goes on with this checkpoint, whose name ends in `step-N.pt`."""
    found = re.search(r"step-(\d+)\.pt$", name or "")
    return int(found[1]) if found else 0


def working_directory(sweep_id: str, code: str | None = None, first_code: str | None = None) -> Path:
    """Holds a sweep's unpacked code, and whatever its trials write there. A later upload has its own."""
    return Path("sweeps", f"{sweep_id}-{code[:12]}" if code and code != first_code else sweep_id)


def working_directories(sweep_id: str, codes: Collection[str], first_code: str | None) -> set[Path]:
    return {working_directory(sweep_id, code, first_code) for code in (None, *codes)}


def surroundings(working: Path) -> Path:
    """If a working directory is a link, this holds its target, with parent folders like the submitter's."""
    return working.with_name(f"{working.name}.tree")


def own_working_directory(code: Path, trial: Path) -> Path:
    """With `workdir: trial`. `code` is the unpacked code, and `trial` is the trial's folder."""
    return code.with_name(f"{code.name}.{trial.name}")


class Storage:
    def __init__(self, location: str | Path) -> None:
        self.backend = backend_at(location)
        self._location = location

    def check(self, *, holds_files: bool = False) -> None:
        """Mark the storage as in use, and raise `ServiceError` if that cannot be written.

        With `holds_files`, the database names files in it. A folder that has none is then left unmarked,
        because its disk is probably not mounted.
        """
        backend = self.backend
        try:
            is_folder = isinstance(backend, Folder)
            if not (holds_files and is_folder) or any(Path(self._location, name).exists() for name in _TOP):
                backend.write_marker()
        except OSError as error:
            raise ServiceError(f"cannot write to the storage {self._location}: {error}") from None

    def drop_sweep(
        self, working: Iterable[Path], trial_ids: Iterable[str], unused_codes: Iterable[str]
    ) -> None:
        for directory in working:
            if isinstance(self.backend, Folder) and (self.backend.root / directory).is_symlink():
                self.backend.remove(directory)
            self.backend.remove_folder(directory)
            self.backend.remove_folder(surroundings(directory))
        for trial_id in trial_ids:
            self.backend.remove_folder(trial_folder(trial_id))
        for upload in map(code, unused_codes):
            if (uploaded := self.backend.modified(upload)) and time.time() - uploaded > _UPLOAD_GRACE_SECONDS:
                self.backend.remove(upload)

    def copy_checkpoint(self, donor_id: str, name: str, heir_id: str, step: int | None = None) -> str:
        """Returns the copy's name, which differs from that of any checkpoint that the heir uses."""
        copy = f"from-{donor_id}-{name if step is None else f'step-{step}.pt'}"
        with self.backend.open(trial_folder(donor_id) / name) as source:
            self.backend.put(trial_folder(heir_id) / copy, source)
        return copy

    def drop_checkpoints(self, trial_id: str, keep: str | None) -> None:
        """Remove all of a trial's checkpoint files but one. No worker may be writing there."""
        _remove_all_but(self.backend, trial_folder(trial_id), {keep})


def drop_files(backend: Backend, trial: Path, keep: Container[str]) -> None:
    """Remove a trial's files, except those from `trial.save` that are named in `keep`."""
    for name in backend.names(trial / FILES, of_folders=True):
        backend.remove_folder(trial / FILES / name)
    _remove_all_but(backend, trial / FILES, keep)


def _remove_all_but(backend: Backend, folder: Path, keep: Container[object]) -> None:
    for name in backend.names(folder):
        if name not in keep:
            backend.remove(folder / name)
