"""Keeps a trial from writing through a mirror's links: each is replaced by a copy just before the write."""

import errno
import os
import shutil
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tuner.workspace import linux
from tuner.workspace.folders import BYTECODE, remove, temporary_folder
from tuner.workspace.mirroring import Mirror
from tuner.workspace.seccomp import Call, Change

_MAX_LINKS = 40
_CURRENT_FOLDER, _EXCHANGE = -100, 2


@dataclass(frozen=True)
class Guard:
    """It runs in the trial's parent process. All its paths are resolved."""

    view: Path
    mirror: Mirror
    originals: Sequence[Path]  # the view's links lead into these
    parents: Mapping[Path, Path]  # the real folder that each of the view's parents stands for
    refuses: bool  # a write that names an original by its own path

    def prepare(self, call: Call) -> bool:
        """For `seccomp.answer`."""
        if call.change in (Change.FOLDER, Change.NAME) and any(map(os.path.lexists, call.paths)):
            return False  # it fails by itself
        follows = call.change in (Change.CONTENTS, Change.ENTER)
        # Python goes on without its cache, so an import from a linked folder need not make that a real one.
        is_cache = any(BYTECODE in path.split("/") for path in call.paths)
        paths = [
            Path(os.path.realpath(path)) if is_cache else self._resolve(path, follows=follows)
            for path in call.paths
        ]
        if call.change is Change.ENTER:
            return False
        if self.refuses and any(map(self._is_original, paths)):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        if any(path.parent in self.parents for path in paths):
            return self._change_parent(call, paths)
        for path in (path for path in paths if path.is_relative_to(self.view)):
            if follows and self._is_linked_file(path):
                self._copy(path, keeps_contents=not call.flags & os.O_TRUNC)
            elif call.change is Change.RENAME and self._is_ours(path) and path.is_dir():
                self._expand(path)
        return False

    def _resolve(self, path: str, *, follows: bool) -> Path:
        """As the kernel will, once the linked folders on the way are real ones. A linked file stays."""
        folder, _, last = path.rstrip("/").rpartition("/")
        real = Path(os.path.realpath(path)) if follows else Path(os.path.realpath(folder or "/"), last)
        if not any(map(real.is_relative_to, self.originals)) or self._is_real(real):
            return real
        here, parts, links = Path("/"), [part for part in reversed(path.split("/")) if part], 0
        while parts:
            step = here.parent if (part := parts.pop()) == ".." else here / part
            if (parts or follows) and links < _MAX_LINKS and step.is_symlink():
                if not self._is_ours(step):
                    parts += reversed(step.readlink().parts)
                    links += 1
                    continue
                if step.is_dir():
                    self._expand(step)
            here = step
        return here

    def _is_real(self, path: Path) -> bool:
        """The view may lie in such a folder itself, if the project holds the storage."""
        inside = [folder for folder in self.mirror.real.values() if path.is_relative_to(folder)]
        deepest = max((len(each.parts) for each in self.originals if path.is_relative_to(each)), default=0)
        return any(len(folder.parts) > deepest for folder in inside)

    def _is_original(self, path: Path) -> bool:
        is_inside = any(each in path.parents for each in self.originals)
        return is_inside and not path.is_relative_to(self.view) and not self._is_real(path)

    def _is_ours(self, path: Path) -> bool:
        is_link = path.is_relative_to(self.view) and path.is_symlink()
        return is_link and path.readlink().is_absolute() and self._is_original(Path(os.path.realpath(path)))

    def _is_linked_file(self, path: Path) -> bool:
        with suppress(FileNotFoundError, NotADirectoryError):
            status = path.stat()
            return stat.S_ISREG(status.st_mode) and (status.st_nlink > 1 or self._is_ours(path))
        return False

    def _copy(self, path: Path, *, keeps_contents: bool) -> None:
        copy = self._temporary_path()
        shutil.copyfile(path, copy) if keeps_contents else copy.touch()
        shutil.copystat(path, copy)
        copy.replace(path)

    def _expand(self, link: Path) -> None:
        """Replace the link with a folder of links, in one step, because the trial may be reading there."""
        (folder := self._temporary_path()).mkdir()
        if link.parent == self.view and any(
            link.readlink() == each / link.name for each in self.mirror.layers
        ):
            self.mirror.fill(folder, link.name)
        else:  # the user's own link, to another place in the project
            Mirror([link.readlink()], self.mirror.links).fill(folder)
        try:
            linux.call("renameat2", _CURRENT_FOLDER, bytes(folder), _CURRENT_FOLDER, bytes(link), _EXCHANGE)
        except OSError:  # NFS cannot do that
            link.unlink()
            folder.rename(link)

    def _temporary_path(self) -> Path:
        (folder := temporary_folder(self.view)).mkdir(exist_ok=True)
        remove(path := folder / str(os.getpid()))
        path.unlink(missing_ok=True)
        return path

    def _change_parent(self, call: Call, paths: list[Path]) -> bool:
        """A parent of the view holds links to the real one's entries. Change that one, and then the links."""
        real = [self.parents.get(path.parent, path.parent) / path.name for path in paths]
        if call.change is Change.CONTENTS and not os.path.lexists(paths[0]) and not call.flags & os.O_EXCL:
            with suppress(FileExistsError):
                paths[0].symlink_to(real[0])  # the call creates its target
            return False
        if call.change is Change.FOLDER:
            real[0].mkdir(exist_ok=True)
        elif call.change is Change.RENAME and not any(map(self._is_original, real)):
            shutil.move(real[0] if paths[0].is_symlink() else paths[0], real[-1])
        elif call.change is Change.REMOVAL and paths[0].is_symlink():
            real[0].rmdir() if real[0].is_dir() and not real[0].is_symlink() else real[0].unlink()
        else:
            return False
        for path, target in zip(paths, real, strict=True):
            if path != target:
                path.unlink(missing_ok=True)
                if os.path.lexists(target):
                    path.symlink_to(target)
        return True
