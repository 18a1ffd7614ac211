"""A view without a mount: folders are made again, and files are links that `guard.py` replaces on a write."""

import errno
import os
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Literal

from tuner.workspace.folders import entries, walk

MAX_ENTRIES = 1000  # a folder at the top that holds more is one link, until a trial writes in it
MAX_COPIED_FILE_BYTES = 2**20
MAX_UNGUARDED_BYTES = 2**30

# Without a guard nothing may be linked. A running trial's files get no hard link, which would make its guard
# replace a file that it has open.
Links = Literal["none", "hard", "symbolic"]


@dataclass
class Mirror:
    layers: Sequence[Path]
    links: Links = "hard"
    deleted: Collection[str] = ()
    real: Mapping[str, Path] = field(default_factory=dict)  # at these paths, show these folders as they are
    _copied_bytes: int = 0

    def fill(self, target: Path, under: str = "") -> list[Path]:
        """Add to `target` what it lacks of the layers' folder `under`. Returns the added paths, in order."""
        added, folders = [], [(target, under, [layer / under for layer in self.layers])]
        while folders:
            shown, prefix, sources = folders.pop()
            for name, found in _by_name(sources).items():
                twin, path = shown / name, f"{prefix}/{name}" if prefix else name
                if path in self.deleted or (path in self.real and os.path.lexists(twin)):
                    continue
                inner = [Path(each) for each in found if each.is_dir(follow_symlinks=False)]
                # Another program may remove an entry meanwhile, and some cannot be read.
                with suppress(FileNotFoundError, PermissionError):
                    if not os.path.lexists(twin):
                        self._add(twin, path, found[0], inner)
                        added.append(twin)
                    if twin.is_dir() and not twin.is_symlink():
                        folders.append((twin, path, inner))
        return added

    def _add(self, twin: Path, path: str, entry: os.DirEntry[str], inner: list[Path]) -> None:
        if path in self.real or entry.is_symlink():
            twin.symlink_to(self.real.get(path) or Path(entry).readlink())
        elif entry.is_file():
            self._add_file(twin, Path(entry))
        elif not entry.is_dir():  # a pipe or a socket
            twin.symlink_to(entry.path)
        elif self._is_one_link(path, inner):
            twin.symlink_to(inner[-1])
        else:
            twin.mkdir()

    def _add_file(self, twin: Path, source: Path) -> None:
        status = source.stat()
        if self.links == "hard" or (self.links == "symbolic" and status.st_nlink > 1):
            with suppress(OSError):  # it is on another file system, or is another user's
                twin.hardlink_to(source)
                return
        if self.links != "none" and status.st_size > MAX_COPIED_FILE_BYTES:
            twin.symlink_to(source)
            return
        self._copied_bytes += status.st_size
        if self.links == "none" and self._copied_bytes > MAX_UNGUARDED_BYTES:
            raise OSError(
                errno.EFBIG,
                "this machine allows neither overlay mounts nor seccomp filters, so each trial needs a copy "
                f"of the project, which has over {MAX_UNGUARDED_BYTES >> 30} GiB. List data under `share`",
            )
        shutil.copy2(source, twin)

    def _is_one_link(self, path: str, inner: list[Path]) -> bool:
        """Only at the top, because a walk follows no link but the one that it starts at."""
        if self.links == "none" or "/" in path:
            return False
        if any(
            name.startswith(f"{path}/") and not to.is_relative_to(inner[-1]) for name, to in self.real.items()
        ):
            return False
        if not path.startswith(".") and not next(islice(_paths_in(inner[-1]), MAX_ENTRIES, None), None):
            return False
        # Python follows a script's link, and code must come from the upload.
        return not any(name.endswith(".py") for folder in inner[:-1] for name, _ in walk(folder))


def _by_name(folders: Sequence[Path]) -> dict[str, list[os.DirEntry[str]]]:
    found: dict[str, list[os.DirEntry[str]]] = {}
    for folder in folders:
        for entry in entries(folder):
            found.setdefault(entry.name, []).append(entry)
    return found


def _paths_in(folder: str | Path) -> Iterator[str]:
    """Unlike `walk`, this reads no more of a large folder than is asked for."""
    with suppress(OSError), os.scandir(folder) as found:
        for entry in found:
            yield entry.path
            if entry.is_dir(follow_symlinks=False):
                yield from _paths_in(entry.path)
