"""A view that the kernel keeps: an overlay mount that only this process and its descendants see."""

import ctypes
import os
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from tuner.workspace import linux
from tuner.workspace.folders import entries, remove, temporary_folder

_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000
_FSCONFIG, _FSPICK = 431, 433  # the same on every architecture
_RECONFIGURE, _CLOSE_ON_EXEC, _CURRENT_FOLDER = 7, 1, -100
_CAPABILITIES_VERSION = 0x20080522
_ESCAPED_IN_MOUNTINFO = {ord(each): f"\\{ord(each):03o}" for each in " \t\n\\"}
_OPAQUE = "user.overlay.opaque"  # such a folder hides the layers' folders of its name


@cache
def is_allowed() -> bool:
    """Whether this process may have mounts of its own. A fork tries, since a failure may leave it unfit."""
    if not (child := os.fork()):
        try:
            _unshare()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def can_show(project: Path) -> bool:
    """An overlay leaves out other mounts, and in a user namespace cannot write in other owners' folders."""
    inside = f"{project}/".translate(_ESCAPED_IN_MOUNTINFO)
    table = os.fsdecode(Path("/proc/self/mountinfo").read_bytes())
    if inside in table and any(line.split(" ")[4].startswith(inside) for line in table.split("\n")[:-1]):
        return False
    if not os.geteuid():
        return True
    inner = (Path(entry) for entry in entries(project) if entry.is_dir(follow_symlinks=False))
    statuses = (path.stat() for path in (project, *inner) if os.access(path, os.W_OK))
    return all((s.st_uid, s.st_gid) == (os.geteuid(), os.getegid()) for s in statuses)


def mount(
    own: Path,
    layers: Sequence[Path],
    deleted: Sequence[str],
    places: Sequence[Path],
    real: Mapping[str, Path],
    *,
    syncs: bool,
) -> tuple[int, list[Path]] | None:
    """Show the layers at each of the `places`, with writes going to `own`, and `real` folders as they are.

    Returns a descriptor for `refresh`, and paths that still lead to the layers. Returns None if the kernel
    or a file system cannot do this. The process must have one thread.
    """
    (work := temporary_folder(own)).mkdir()
    try:
        os.setxattr(work, _OPAQUE, b"y")  # without attributes, the mount works but deleting a folder fails
        _unshare()
        lower, upper, sources = [_held(path) for path in layers], _held(own), [*map(_held, real.values())]
        _mark_deleted(own, deleted)
        options = f"lowerdir={':'.join(map(str, lower))},upperdir={upper},workdir={_held(work)}"
        # Without `volatile`, the end of each trial would wait until the whole disk has been synced.
        options += ",userxattr,index=off" + ",volatile" * (not syncs)
        linux.call("mount", b"overlay", bytes(places[0]), b"overlay", 0, options.encode())
    except OSError:
        remove(work)
        _drop_capabilities()
        return None
    for name, source in zip(real, sources, strict=True):
        (places[0] / name).mkdir(parents=True, exist_ok=True)
        _bind(source, places[0] / name)
    for place in places[1:]:
        _bind(places[0], place)
    handle = linux.call("syscall", _FSPICK, _CURRENT_FOLDER, bytes(places[0]), _CLOSE_ON_EXEC)
    _drop_capabilities()
    return handle, lower


def refresh(handle: int) -> None:
    """An overlay remembers which names are missing. This has it notice files that the user adds."""
    with suppress(OSError):
        linux.call("syscall", _FSCONFIG, handle, _RECONFIGURE, None, None, 0)


def marks_deletion(entry: os.DirEntry[str]) -> bool:
    if entry.is_dir(follow_symlinks=False):
        return _OPAQUE in os.listxattr(entry)
    return stat.S_ISCHR(entry.stat(follow_symlinks=False).st_mode)


def _mark_deleted(own: Path, deleted: Sequence[str]) -> None:
    for path in (own / name for name in deleted):
        if not os.path.lexists(path):
            with suppress(FileNotFoundError, NotADirectoryError):  # its folder is deleted too
                os.mknod(path, stat.S_IFCHR)
        elif path.is_dir() and not path.is_symlink():
            os.setxattr(path, _OPAQUE, b"y")


def _unshare() -> None:
    """Root gets no user namespace, in which it would lose its access to other users' files."""
    user, group = os.geteuid(), os.getegid()
    linux.call("unshare", _NEW_MOUNTS | (_NEW_USER if user else 0))
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    linux.call("mount", None, b"/", None, _RECURSIVE | _SLAVE, None)


def _drop_capabilities() -> None:
    """Those of a new user namespace would let the trial write to its user's read-only files."""
    if os.geteuid():
        linux.call("capset", (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)())


def _held(folder: Path) -> Path:
    """A path to the folder that no later mount covers, and that needs no quoting among a mount's options."""
    return Path(f"/proc/self/fd/{os.open(folder, os.O_PATH)}")


def _bind(source: Path, target: Path) -> None:
    linux.call("mount", bytes(source), bytes(target), None, _BIND | _RECURSIVE, None)
