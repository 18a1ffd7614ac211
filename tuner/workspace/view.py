"""Gives a trial's process its own view of the project: an overlay where that is allowed, else a mirror."""

import errno
import os
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.workspace import changes, overlay, seccomp, unpacking, upkeep
from tuner.workspace.folders import Folders, Record, remove, temporary_folder
from tuner.workspace.guard import Guard
from tuner.workspace.mirroring import Links, Mirror


@dataclass(frozen=True)
class View:
    path: Path  # the trial's working directory
    folders: Folders
    layers: Sequence[Path]  # the folders' layers, by paths that this process can use

    def is_in_project(self, name: str | Path) -> bool:
        return any((layer / name).exists() for layer in self.layers)

    def files(self) -> list[str]:
        """Those that the leader has made or changed."""
        return changes.find(self.folders, self.layers).files


@dataclass(frozen=True)
class Request:
    folders: Folders
    real: Mapping[str, Path]  # at these paths of the project, the view shows these folders as they are
    follower: int | None = None  # sees the leader's files, and its own writes are dropped
    syncs: bool = False  # the program's own calls of fsync must reach the disk


def enter(request: Request, parent: socket.socket) -> View:
    """Call this once, in a process with one thread whose parent runs `Upkeep` on the socket's other end."""
    folders = request.folders
    if not folders.has_own:
        return _enter_shared(request, parent)
    own, layers, record = folders.own, folders.layers, Record.read(folders.trial)
    leads, deleted = request.follower is None, record.deleted
    if request.follower is not None:  # the leader's folder shows what it has deleted, and a mirror all else
        below = [] if record.kind == "mirror" and own.exists() else layers
        own, layers, deleted = (
            folders.of_follower(request.follower),
            [*filter(Path.exists, [own]), *below],
            [],
        )
        remove(own, temporary_folder(own))
    own.mkdir(exist_ok=True)
    if (leads or record.kind != "mirror") and overlay.is_allowed() and _suits_an_overlay(folders):
        if leads:
            Record("overlay", deleted).write(folders.trial)
        if mounted := overlay.mount(own, layers, deleted, folders.layers, request.real, syncs=request.syncs):
            upkeep.hand_over(parent, mounted[0])
            return View(folders.layers[-1], folders, mounted[1][-len(folders.layers) :])
        if leads:
            changes.settle(folders)
    mirror = Mirror(layers, "hard" if leads else "symbolic", {*deleted}, request.real)
    originals = [*{*layers, *folders.layers}]
    if not _guard(Guard(own, mirror, originals, unpacking.parents(folders), refuses=True), parent):
        mirror.links = "none"
    _remove_mount_points(own, request.real)
    if leads:
        Record(None, deleted).write(folders.trial)
    mirror.fill(own)
    if leads:  # only now, since whatever a mirror lacks counts as deleted
        Record("mirror", deleted).write(folders.trial)
    return View(own, folders, folders.layers)


def _enter_shared(request: Request, parent: socket.socket) -> View:
    folders = request.folders
    if folders.local:
        mirror = Mirror([folders.local], real=request.real)
        guard = Guard(folders.code, mirror, [folders.local], unpacking.parents(folders), refuses=False)
        links: Links = "hard" if _guard(guard, parent) else "none"
        unpacking.add_local_files(folders.code, Mirror([folders.local], links, real=request.real))
    return View(folders.code, folders, [folders.code])


def _suits_an_overlay(folders: Folders) -> bool:
    """Layers must not overlap, as they do if the project holds the storage."""
    return not folders.local or (
        not folders.code.is_relative_to(folders.local) and overlay.can_show(folders.local)
    )


def _guard(guard: Guard, parent: socket.socket) -> bool:
    if (listener := seccomp.install()) is not None:
        upkeep.hand_over(parent, listener, guard)
    return listener is not None


def _remove_mount_points(own: Path, real: Mapping[str, Path]) -> None:
    """An overlay of an earlier run has left an empty folder at each."""
    for path in (own / name for name in real):
        if path.is_dir() and not path.is_symlink() and not os.listdir(path):  # noqa: PTH208
            path.rmdir()


def shared_folders(names: Sequence[str], project: Path) -> dict[str, Path]:
    """Make the folders that `share` names, and return the real path of each."""
    for name in names:
        try:
            (project / name).mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            raise OSError(errno.ENOTDIR, f"`share` names {name}, which is not a folder") from None
    return {name: (project / name).resolve() for name in names}
