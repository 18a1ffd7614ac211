"""Prepares a sweep's working directory.

It holds the uploaded code. On the submitter's machine it also shows the files that were not uploaded, and its
parent folders show those of the submitter's folder, so that relative paths resolve as they do there.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from tuner.artifacts import archive, mirroring
from tuner.artifacts.layout import surroundings
from tuner.machine import Origin

PARENTS = 3  # this many levels of `..` resolve

_ADDED = "local-files.json"  # lists what has been added from the submitter's folders
_MAX_IN_A_PARENT = 5000


def code_folder(top: Path, origin: Origin | None, has_own_folders: bool) -> Path:
    """Where the code is unpacked. `top` is the sweep's working directory, which may become a link to that.

    Trials' own folders lie beside the code, so that `..` means the same in them.
    """
    if not origin and not has_own_folders:
        return top
    parts = PurePosixPath(origin.folder.lstrip("/") if origin else "").parts
    return surroundings(top).joinpath("files", *map(_usable, parts[-PARENTS:] or ["code"]))


def prepare(
    packed: Path | None, top: Path, code: Path, entry_file: str | None, origin: Origin | None
) -> None:
    """Several workers may call this at once."""
    import fcntl  # Windows lacks it, and runs only the client

    archive.unpack(packed, code, entry_file)
    if not os.path.lexists(top):
        with suppress(FileExistsError):
            top.symlink_to(code.relative_to(top.parent))
    outer = surroundings(top)
    if not origin or (outer / _ADDED).exists() or not (local := origin.local_folder):
        return
    with (outer / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (outer / _ADDED).exists():
            added = {str(p.relative_to(outer)): p.lstat().st_mtime_ns for p in _add(local, outer, code)}
            (outer / _ADDED).write_text(json.dumps(added))


def remove_local_files(top: Path) -> None:
    """Undo what `prepare` has added, except where trials have written. No trial may be running."""
    outer = surroundings(top)
    with suppress(OSError, ValueError):
        added = json.loads((outer / _ADDED).read_text())
        (outer / _ADDED).unlink()
        for name, modified in reversed(added.items()):
            with suppress(OSError):  # it is gone, or is a folder that holds a trial's files
                if (path := outer / name).is_dir() and not path.is_symlink():
                    path.rmdir()
                elif path.lstat().st_mtime_ns == modified:
                    path.unlink()


def remove(top: Path) -> None:
    if top.is_symlink():
        top.unlink()
    for folder in (top, surroundings(top)):
        shutil.rmtree(folder, ignore_errors=True)


def _usable(name: str) -> str:
    return name if name.strip(".") and name.isprintable() and len(name.encode()) < 200 else "code"


def _add(local: Path, outer: Path, code: Path) -> Iterator[Path]:
    storage = outer.resolve().parent.parent
    ours = {storage, *([storage.parent] if (storage.parent / "lock").exists() else [])}  # with TUNER_HOME

    def is_left_out(path: Path) -> bool:
        """Code comes from the upload alone. W&B's output is large, and is written anew."""
        is_output = path.name == "wandb" and path.parent == local
        is_code = path.suffix == ".py" and path.is_relative_to(local)
        return is_code or is_output or path in ours

    yield from mirroring.mirror(local, code, is_left_out)
    for real, shown in zip(local.parents, code.parents, strict=False):
        if shown == outer:
            return
        for name in mirroring.names_in(real, _MAX_IN_A_PARENT):
            if not os.path.lexists(link := shown / name) and not is_left_out(real / name):
                link.symlink_to(real / name)
                yield link
