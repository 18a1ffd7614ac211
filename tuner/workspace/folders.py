"""The folders that a trial's view is made of, and the record of that view."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from tuner.artifacts import layout
from tuner.artifacts.atomic import write_atomically

BYTECODE = "__pycache__"


@dataclass(frozen=True)
class Folders:
    code: Path  # the unpacked upload
    local: Path | None  # the submitter's project, if it is on this machine
    trial: Path  # the trial's folder in the storage
    has_own: bool  # if not, all trials work in `code`

    @property
    def layers(self) -> list[Path]:
        """What the view shows where the trial has not written. The first hides the second."""
        return [self.code, self.local] if self.local else [self.code]

    @cached_property
    def own(self) -> Path:
        """Holds what the trial has written in its view."""
        return layout.own_working_directory(self.code, self.trial)

    @cached_property
    def outputs(self) -> Path:
        return self.trial / layout.WORKING / "outputs"

    def of_follower(self, process: int) -> Path:
        return Path(f"{self.own}.{process}")

    def of_followers(self) -> list[Path]:
        """Those that exist, with their temporary folders."""
        return [Path(each) for each in entries(self.own.parent) if each.name.startswith(f"{self.own.name}.")]


@dataclass
class Record:
    """Between runs `kind` is None. Then `own` has only the trial's files, so either kind can show them."""

    kind: Literal["overlay", "mirror"] | None = None
    deleted: list[str] = field(default_factory=list)  # at and under these paths, the layers are hidden
    is_kept: bool = False  # its files are all in the storage, so the folders may be removed

    @classmethod
    def read(cls, trial: Path) -> "Record":
        with suppress(FileNotFoundError, ValueError):  # a power cut may leave it empty
            return cls(**json.loads(cls.path(trial).read_text()))
        return cls()

    @classmethod
    def of(cls, folders: Folders) -> "Record":
        """A folder that was stored in format 0005 is a mirror, and has nothing in `layout.WORKING`."""
        is_old = not cls.path(folders.trial).parent.exists() and folders.own.exists()
        return cls("mirror") if is_old else cls.read(folders.trial)

    def write(self, trial: Path) -> None:
        with write_atomically(self.path(trial), sync=False) as file:
            file.write(json.dumps(vars(self)).encode())

    @staticmethod
    def path(trial: Path) -> Path:
        return trial / layout.WORKING / "view.json"


def temporary_folder(own: Path) -> Path:
    """For the kernel's or our own files in progress. It must be on the same file system as `own`."""
    return Path(f"{own}.work")


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """Empty for what is not a folder that can be read."""
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError), os.scandir(folder) as found:
        return [entry for entry in found if entry.name != BYTECODE]
    return []


def walk(top: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield each entry with its relative path, a folder before its contents. No link is followed."""
    prefixes = [""]
    while prefixes:
        prefix = prefixes.pop()
        for entry in entries(top / prefix):
            yield prefix + entry.name, entry
            if entry.is_dir(follow_symlinks=False):
                prefixes.append(f"{prefix}{entry.name}/")


def remove(*tops: Path) -> None:
    """Remove these folders as far as possible, with the read-only ones in them."""
    for top in tops:
        with suppress(OSError, RecursionError):
            shutil.rmtree(top, ignore_errors=True)
            if top.is_dir() and not top.is_symlink():
                for _, entry in walk(top):
                    if entry.is_dir(follow_symlinks=False):
                        Path(entry).chmod(0o700)
                shutil.rmtree(top, ignore_errors=True)
