"""A folder and an S3 bucket behind one interface. Keys are relative paths, and failures are OSError."""

import errno
import io
import os
import secrets
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePath
from typing import Any, BinaryIO, Protocol, TypeVar
from urllib.parse import urlsplit

from tuner.artifacts.atomic import write_atomically
from tuner.errors import InputError

T = TypeVar("T")

# A file at the top of the storage. A folder without it is taken for a mount point whose disk is away.
MARKER = PurePath("in-use")

_MARKER_TEXT = b"Elastic Tuner keeps code and checkpoints here.\n"
_MIN_FREE_BYTES = 2**20
_PAUSES = (0.5, 2, 5)
_CHUNK_BYTES, _MAX_QUEUED_BYTES = 2**22, 2**25
_MAX_MOVED_BYTES = 5 * 10**9  # S3 copies no larger file in one request


class Backend(Protocol):
    def open(self, key: PurePath) -> BinaryIO: ...

    def put(self, key: PurePath, source: BinaryIO, *, is_new: bool = False) -> None:
        """The file appears whole or not at all. `is_new` says that nothing reads or needs this key yet."""

    def modified(self, key: PurePath) -> float | None:
        """None if there is no such file."""

    def names(self, folder: PurePath, *, of_folders: bool = False) -> list[str]: ...

    def remove(self, key: PurePath) -> None: ...

    def remove_folder(self, folder: PurePath) -> None: ...

    def write_marker(self) -> None: ...

    def diagnose(self) -> str | None:
        """Why files cannot be written here now, or None if they can."""


def backend_at(location: str | Path) -> Backend:
    if isinstance(location, Path):
        return Folder(location)
    address = urlsplit(location)
    if address.scheme != "s3" or not address.hostname:
        raise InputError("TUNER_STORAGE must be a folder, or s3://BUCKET/PREFIX")
    if address.username:  # it would reach logs and users' code
        raise InputError(
            "TUNER_STORAGE cannot hold credentials: use AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    return Bucket(location)


@dataclass(frozen=True)
class Folder:
    root: Path

    def open(self, key: PurePath) -> BinaryIO:
        return (self.root / key).open("rb")

    def put(self, key: PurePath, source: BinaryIO, *, is_new: bool = False) -> None:
        def write() -> None:
            with write_atomically(self.root / key) as target:
                shutil.copyfileobj(source, target)

        self.if_mounted(write)

    def modified(self, key: PurePath) -> float | None:
        with suppress(FileNotFoundError):
            return (self.root / key).stat().st_mtime
        return None

    def names(self, folder: PurePath, *, of_folders: bool = False) -> list[str]:
        with suppress(FileNotFoundError):
            return [entry.name for entry in os.scandir(self.root / folder) if entry.is_dir() == of_folders]
        return []

    def remove(self, key: PurePath) -> None:
        (self.root / key).unlink(missing_ok=True)

    def remove_folder(self, folder: PurePath) -> None:
        with suppress(RecursionError):  # a trial has nested folders a thousand deep
            shutil.rmtree(self.root / folder, ignore_errors=True)

    def write_marker(self) -> None:
        with write_atomically(self.root / MARKER) as target:
            target.write(_MARKER_TEXT)

    def diagnose(self) -> str | None:
        try:
            self.check_mounted()
            if not os.access(self.root, os.W_OK):
                return f"the storage {self.root} is read-only"
            usage = shutil.disk_usage(self.root)
        except OSError as error:
            return f"the storage {self.root} cannot be used: {error.strerror}"
        # Some network file systems report a size of 0.
        return f"the storage {self.root} is full" if usage.total and usage.free < _MIN_FREE_BYTES else None

    def if_mounted(self, write: Callable[[], None]) -> None:
        """Call `write`. Raises OSError if what it writes could end up in an empty mount point."""
        self.check_mounted()
        write()
        self.check_mounted()

    def check_mounted(self) -> None:
        if not (self.root / MARKER).exists():
            raise OSError(
                errno.ENODEV,
                f"its file `{MARKER}` is missing. Mount its disk, or create that file if the folder is right",
            )


@dataclass(frozen=True)
class Bucket:
    url: str

    def open(self, key: PurePath) -> BinaryIO:
        file: BinaryIO = self._call(key, lambda fs, path: fs.open_input_file(path))
        return file

    def put(self, key: PurePath, source: BinaryIO, *, is_new: bool = False) -> None:
        # An upload that is closed half way would replace a good file, so only a whole one is moved there.
        is_direct = is_new or source.seek(0, os.SEEK_END) > _MAX_MOVED_BYTES
        suffix = "" if is_direct else f".{secrets.token_hex(4)}.partial"

        def upload(fs: Any, path: str) -> None:
            source.seek(0)
            try:
                with fs.open_output_stream(path + suffix, compression=None) as target:
                    while chunk := source.read(_CHUNK_BYTES):
                        target.write(chunk)
                        if target.tell() % _MAX_QUEUED_BYTES == 0:
                            target.flush()  # parts are sent in the background, from an unbounded queue
                if suffix:
                    fs.move(path + suffix, path)
            except BaseException:
                with suppress(OSError):
                    fs.delete_file(path + suffix)
                raise

        self._call(key, upload)

    def modified(self, key: PurePath) -> float | None:
        info = self._call(key, lambda fs, path: fs.get_file_info(path))
        return float(info.mtime.timestamp()) if info.is_file else None

    def names(self, folder: PurePath, *, of_folders: bool = False) -> list[str]:
        from pyarrow.fs import FileSelector

        found = self._call(
            folder, lambda fs, path: fs.get_file_info(FileSelector(path, allow_not_found=True))
        )
        return [info.base_name for info in found if info.is_file != of_folders]

    def remove(self, key: PurePath) -> None:
        with suppress(FileNotFoundError):
            self._call(key, lambda fs, path: fs.delete_file(path))

    def remove_folder(self, folder: PurePath) -> None:
        with suppress(FileNotFoundError):
            self._call(folder, lambda fs, path: fs.delete_dir(path))

    def write_marker(self) -> None:
        self.put(MARKER, io.BytesIO(_MARKER_TEXT))

    def diagnose(self) -> str | None:
        try:
            self.write_marker()
        except OSError as error:
            return f"the storage's bucket cannot be written to: {error}"
        return None

    def _call(self, key: PurePath, action: Callable[[Any, str], T]) -> T:
        fs, root = _file_system(self.url)
        for pause in _PAUSES:
            try:
                return action(fs, f"{root}/{key}")
            except FileNotFoundError:
                raise
            except OSError:
                time.sleep(pause)
        return action(fs, f"{root}/{key}")


@cache
def _file_system(url: str) -> tuple[Any, str]:
    from pyarrow.fs import FileSystem  # slow to import, and not in the base install

    try:
        fs, root = FileSystem.from_uri(url)
    except ValueError as error:
        raise InputError(f"TUNER_STORAGE cannot be used: {error}") from None
    return fs, root.rstrip("/")
