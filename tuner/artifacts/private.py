"""Keeps files and folders from the machine's other users."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from tuner.errors import TrainingError


def restrict(path: Path, rights: int = 0o700) -> None:
    """Remove all but these rights from `path`, if it exists. Some file systems have no modes to change."""
    with suppress(OSError):
        path.chmod(stat.S_IMODE(path.stat().st_mode) & (rights | ~0o777))


def make_file(path: Path) -> None:
    """For a file that is opened next, which then reports any error.

    A new file is private from the start, since whoever opened it before a change of mode could go on reading.
    """
    with suppress(OSError):
        path.touch(mode=0o600, exist_ok=False)
    restrict(path)


def make_temporary_folder(path: Path) -> Path:
    """For a trial's folder with a known name, where another user may have made one first."""
    path.mkdir(mode=0o700, exist_ok=True)
    if path.lstat().st_uid != os.geteuid():
        raise TrainingError(f"the temporary folder {path} belongs to another user: remove it")
    return path
