"""Prepares the folder of a sweep's code.

On the submitter's machine, its parent folders show those of the submitter's folder. So a path that starts
with `..` resolves as it does there, in the code's folder and in the mirrors beside it.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath

from tuner.artifacts.layout import surroundings
from tuner.machine import Origin
from tuner.workspace import folders
from tuner.workspace.mirroring import Mirror

PARENTS = 3  # this many levels of `..` resolve

# Each lists what has been added from the submitter's folders: around the code, and in a shared folder.
_AROUND, _INSIDE = "local-folders.json", "local-files.json"
_MAX_IN_A_PARENT = 5000


def code_folder(top: Path, origin: Origin | None, has_own_folders: bool) -> Path:
    """Where the code is unpacked. `top` is the sweep's working directory, which may become a link to that.

    Trials' own folders lie beside the code, so that `..` means the same in them.
    """
    if not origin and not has_own_folders:
        return top
    parts = PurePosixPath(origin.folder.lstrip("/") if origin else "").parts
    return surroundings(top).joinpath("files", *map(_usable, parts[-PARENTS:] or ["code"]))


def outermost(code: Path) -> Path:
    """The `surroundings` that hold this code."""
    pairs = zip(code.parents, code.parents[1:], strict=False)
    return next((outer for inner, outer in pairs if (inner.name, outer.suffix) == ("files", ".tree")), code)


def prepare(
    packed: Path | None, top: Path, code: Path, entry_file: str | None, origin: Origin | None
) -> None:
    """Several workers may call this at once."""
    from tuner.artifacts import archive  # it needs pathspec, which `tuner.gpu_check` must do without

    archive.unpack(packed, code, entry_file)
    if not os.path.lexists(top):
        with suppress(FileExistsError):
            top.symlink_to(code.relative_to(top.parent))
    if origin and (local := origin.local_folder):
        _add_once(surroundings(top), _AROUND, lambda: _add_around(local, code))


def parents(of: folders.Folders) -> dict[Path, Path]:
    """The submitter's folder that each parent of the code stands for."""
    depth = len(of.code.relative_to(outermost(of.code)).parents) - 1
    return dict(zip(of.code.parents[:depth], of.local.parents, strict=False)) if of.local else {}


def add_local_files(code: Path, mirror: Mirror) -> None:
    """For trials that all work in the code's folder."""

    def add() -> list[Path]:
        folders.remove(*(code / name for name in mirror.real))  # what was uploaded of them
        return mirror.fill(code)

    _add_once(outermost(code), _INSIDE, add)


def remove_local_files(top: Path) -> None:
    """Undo what was added, except where trials have written. No trial may be running."""
    for name in (_INSIDE, _AROUND):
        _remove_added(surroundings(top), name)


def remove(top: Path) -> None:
    if top.is_symlink():
        top.unlink()
    folders.remove(top, surroundings(top))


def _usable(name: str) -> str:
    return name if name.strip(".") and name.isprintable() and len(name.encode()) < 200 else "code"


def _add_once(outer: Path, listing: str, add: Callable[[], Iterable[Path]]) -> None:
    import fcntl  # Windows lacks it, and runs only the client

    if (outer / listing).exists():
        return
    with (outer / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (outer / listing).exists():
            added = {str(path.relative_to(outer)): path.lstat().st_mtime_ns for path in add()}
            (outer / listing).write_text(json.dumps(added))


def _remove_added(outer: Path, listing: str) -> None:
    with suppress(OSError, ValueError):
        added = json.loads((outer / listing).read_text())
        (outer / listing).unlink()
        for name, modified in reversed(added.items()):
            with suppress(OSError):  # it is gone, or is a folder that holds a trial's files
                if (path := outer / name).is_dir() and not path.is_symlink():
                    path.rmdir()
                elif path.lstat().st_mtime_ns == modified:
                    path.unlink()


def _add_around(local: Path, code: Path) -> Iterator[Path]:
    outer = outermost(code)
    _remove_added(outer, _INSIDE)  # a sweep stored in format 0005 has these under `workdir: trial` too
    pairs = [*parents(folders.Folders(code, local, outer, has_own=True)).items()]
    # The upload follows a link to a folder, and would hide what it has left out of that folder.
    for name, entry in folders.walk(code):
        if entry.is_dir(follow_symlinks=False) and (local / name).resolve() != local / name:
            pairs.append((code / name, local / name))
    for shown, real in pairs:
        with suppress(OSError), os.scandir(real) as found:
            for entry in islice(found, _MAX_IN_A_PARENT):
                if not os.path.lexists(link := shown / entry.name):
                    link.symlink_to(Path(entry).resolve() if shown.is_relative_to(code) else entry.path)
                    yield link
