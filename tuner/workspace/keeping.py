"""Puts what a trial has left in its folder and in TUNER_OUTPUT among its files in the storage."""

import filecmp
import hashlib
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath

from tuner.artifacts.layout import FILES
from tuner.workspace import linux, unpacking
from tuner.workspace.folders import Folders, Record, remove, temporary_folder, walk

LARGE_BYTES = 16 * 2**20

_MAX_SYNCED_SINGLY = 100


@dataclass(frozen=True)
class LeftFile:
    name: str  # among the trial's files
    source: Path
    is_output: bool  # it lies at the top of TUNER_OUTPUT


def find(
    folders: Folders, changed: list[str], saved: Collection[str], rename: Callable[[str], str]
) -> list[LeftFile]:
    """`changed` are the files of its own folder. A name that is taken, as in `saved`, gets a number."""
    names, found = _Names(saved), []
    sources = {name: folders.trial / FILES / name for name in saved}
    outputs = [name for name, entry in walk(folders.outputs) if not entry.is_dir(follow_symlinks=False)]
    own = [name for name in changed if not name.startswith(".git/")]  # `git status` rewrites its index
    for top, listed in ((folders.outputs, outputs), (folders.own, own)):
        for name, source in _contents(folders, top, sorted(listed), {*own}):
            wanted = rename(os.fsencode(name).decode(errors="backslashreplace"))
            if wanted in sources and sources[wanted].exists() and filecmp.cmp(source, sources[wanted], False):
                continue
            found.append(LeftFile(names.claim(wanted), source, top == folders.outputs and "/" not in name))
            sources[found[-1].name] = source
    return found


def put(file: LeftFile, folders: Folders) -> Path:
    """Takes no time and no room, since the trial's folder is in the storage. Returns the kept file."""
    (kept := folders.trial / FILES / file.name).parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):  # not every file system has hard links
        if file.source.stat().st_nlink == 1:  # another link may be the user's original
            kept.hardlink_to(file.source)
            return kept
    try:
        shutil.copyfile(file.source, kept)
    except OSError:
        with suppress(OSError):
            kept.unlink()
        raise
    return kept


def sync(folders: Folders, names: Collection[str]) -> None:
    """Put the kept files on the disk, before the database names them."""
    are_many = len(names) > _MAX_SYNCED_SINGLY
    for name in ["."] if are_many else names:
        with suppress(OSError):  # some file systems cannot
            descriptor = os.open(folders.trial / FILES / name, os.O_RDONLY)
            try:
                linux.call("syncfs" if are_many else "fsync", descriptor)
            finally:
                os.close(descriptor)


def store_once(name: str, folders: Folders) -> bool:
    """If another trial has left an equal file of this name, link to that one, and return True.

    The trial must have ended for good, because nothing may write to the file afterwards.
    """
    kept, key = folders.trial / FILES / name, hashlib.sha256(name.encode()).hexdigest()
    with suppress(OSError):
        if not folders.has_own or (size := kept.stat().st_size) < LARGE_BYTES:
            return False
        first = unpacking.outermost(folders.code) / "large" / f"{size}-{key}"
        first.parent.mkdir(exist_ok=True)
        if not first.exists():
            first.hardlink_to(kept)
        elif filecmp.cmp(first, kept, shallow=False):
            (link := first.with_name(folders.trial.name)).hardlink_to(first)
            link.replace(kept)
            return True
    return False


def checksum(path: Path) -> int:
    with path.open("rb") as file:
        return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:4])


def discard(folders: Folders, *, with_followers: bool = False) -> None:
    """Remove all that the trial has written, except the files that were kept."""
    remove(*folders.of_followers() if with_followers else ())
    remove(folders.own, temporary_folder(folders.own), Record.path(folders.trial).parent)
    with suppress(OSError):
        folders.trial.rmdir()


def _contents(folders: Folders, top: Path, names: list[str], own: set[str]) -> Iterator[tuple[str, Path]]:
    """A link counts if it leads to another of the trial's files, as `last.ckpt` may."""
    for name in names:
        source = top / name
        if source.is_symlink():
            source = Path(os.path.normpath(source.parent / source.readlink()))
            for place in (folders.own, *folders.layers):  # an overlay shows the trial's files at the layers
                if source.is_relative_to(place) and str(source.relative_to(place)) in own:
                    source = folders.own / source.relative_to(place)
                    break
            else:
                if not source.is_relative_to(folders.outputs):
                    continue
        if source.is_file() and not source.is_symlink():
            yield name, source


class _Names:
    """No file's name may be another's, or that of another's folder."""

    def __init__(self, taken: Collection[str]) -> None:
        self._files, self._folders = {*taken}, set[str]()

    def claim(self, name: str) -> str:
        *folders, last = name.split("/")
        prefix = ""
        for folder in folders:
            self._folders.add(free := next(n for n in _numbered(prefix, folder) if n not in self._files))
            prefix = f"{free}/"
        free = next(n for n in _numbered(prefix, last) if n not in self._files and n not in self._folders)
        self._files.add(free)
        return free


def _numbered(prefix: str, name: str) -> Iterator[str]:
    yield prefix + name
    path = PurePosixPath(name)
    yield from (f"{prefix}{path.stem}~{number}{path.suffix}" for number in count(2))
