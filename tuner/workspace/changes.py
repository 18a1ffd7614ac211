"""Finds what a trial has made, changed and deleted in its view."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from tuner.workspace import overlay
from tuner.workspace.folders import Folders, Record, entries, remove, temporary_folder, walk


@dataclass
class Changes:
    """Paths relative to the trial's own folder."""

    files: list[str] = field(default_factory=list)  # and links
    folders: list[str] = field(default_factory=list)
    deleted: set[str] = field(default_factory=set)  # as in `Record`
    others: list[str] = field(default_factory=list)  # what the view itself has put there


def find(folders: Folders, layers: Sequence[Path] = ()) -> Changes:
    """The trial may be running. In its own process, `layers` are the paths by which it reaches them."""
    record, layers = Record.of(folders), layers or folders.layers
    found = Changes(deleted={*record.deleted})
    for name, entry in walk(folders.own):
        with suppress(FileNotFoundError):
            if record.kind == "overlay" and overlay.marks_deletion(entry):
                found.deleted.add(name)
            if entry.is_dir(follow_symlinks=False):
                found.folders.append(name)
            elif not (entry.is_symlink() or entry.is_file()):
                found.others.append(name)
            else:
                is_shown = not found.deleted or found.deleted.isdisjoint(_with_parents(name))
                is_same = is_shown and _is_unchanged(entry, [layer / name for layer in layers])
                (found.others if is_same else found.files).append(name)
    for name in ["", *found.folders] if record.kind == "mirror" else ():
        missing = {entry.name for layer in layers for entry in entries(layer / name)}
        missing -= {entry.name for entry in entries(folders.own / name)}
        found.deleted |= {str(PurePosixPath(name, each)) for each in missing}
    return found


def settle(folders: Folders) -> Changes:
    """Leave only a stopped trial's own files in its folder, and record what it has deleted."""
    found = find(folders)
    if found.deleted or found.others:
        Record(None, sorted(found.deleted)).write(folders.trial)
    for name in found.others:
        (folders.own / name).unlink()
    remove(temporary_folder(folders.own))
    return found


def _with_parents(name: str) -> list[str]:
    return [name, *map(str, PurePosixPath(name).parents)]


def _is_unchanged(entry: os.DirEntry[str], originals: list[Path]) -> bool:
    """A file that was only opened for writing, as a database is, is a copy with the original's time."""
    if entry.is_symlink():
        return os.path.realpath(entry) in map(os.path.realpath, originals) or any(
            each.is_symlink() and each.readlink() == Path(entry).readlink() for each in originals
        )
    status = entry.stat()
    for original in originals:
        with suppress(OSError):
            before = original.stat()
            return (status.st_size, status.st_mtime_ns) == (before.st_size, before.st_mtime_ns)
    return False
