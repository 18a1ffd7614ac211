"""Where uploaded code and checkpoints lie, and how a file gets there whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

FILES = "files"  # beside a trial's checkpoints: what it gave to `trial.save`


@dataclass(frozen=True)
class Storage:
    root: Path

    def code(self, digest: str) -> Path:
        return self.root / "code" / f"{digest}.zip"

    def checkpoints(self, trial_id: str) -> Path:
        return self.root / "trials" / trial_id

    def file(self, trial_id: str, name: str) -> Path:
        return self.checkpoints(trial_id) / FILES / name

    def working_directory(self, sweep_id: str) -> Path:
        """Holds a sweep's unpacked code, and whatever its trials write there."""
        return self.root / "sweeps" / sweep_id

    def drop_sweep(self, sweep_id: str, trial_ids: Iterable[str]) -> None:
        for folder in (self.working_directory(sweep_id), *map(self.checkpoints, trial_ids)):
            shutil.rmtree(folder, ignore_errors=True)

    def copy_checkpoint(self, donor_id: str, name: str, heir_id: str) -> str:
        """Returns the copy's name, which is none that the heir has in use."""
        copy = f"from-{donor_id}-{name}"
        with (
            (self.checkpoints(donor_id) / name).open("rb") as source,
            write_atomically(self.checkpoints(heir_id) / copy) as target,
        ):
            shutil.copyfileobj(source, target)
        return copy

    def drop_checkpoints(self, trial_id: str, *, keep: str | None) -> None:
        """Remove all of a trial's checkpoint files but one. No worker may be writing there."""
        for path in self.checkpoints(trial_id).glob("*.pt*"):
            if path.name != keep:
                path.unlink(missing_ok=True)


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """A file that appears at `path` only once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if os.name != "posix":  # the SDK downloads through this on Windows, which cannot open a folder
        return
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
