"""A folder and an S3 bucket behind one interface. Keys are relative paths, and failures are OSError."""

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

_PAUSES = (0.5, 2, 5)


class Backend(Protocol):
    def open(self, key: PurePath) -> BinaryIO: ...

    def put(self, key: PurePath, source: BinaryIO) -> None:
        """The file appears whole or not at all."""

    def modified(self, key: PurePath) -> float | None:
        """None if there is no such file."""

    def names(self, folder: PurePath) -> list[str]: ...

    def remove(self, key: PurePath) -> None: ...

    def remove_folder(self, folder: PurePath) -> None: ...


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

    def put(self, key: PurePath, source: BinaryIO) -> None:
        with write_atomically(self.root / key) as target:
            shutil.copyfileobj(source, target)

    def modified(self, key: PurePath) -> float | None:
        with suppress(FileNotFoundError):
            return (self.root / key).stat().st_mtime
        return None

    def names(self, folder: PurePath) -> list[str]:
        with suppress(FileNotFoundError):
            return [entry.name for entry in os.scandir(self.root / folder) if entry.is_file()]
        return []

    def remove(self, key: PurePath) -> None:
        (self.root / key).unlink(missing_ok=True)

    def remove_folder(self, folder: PurePath) -> None:
        shutil.rmtree(self.root / folder, ignore_errors=True)


@dataclass(frozen=True)
class Bucket:
    url: str

    def open(self, key: PurePath) -> BinaryIO:
        file: BinaryIO = self._call(key, lambda fs, path: fs.open_input_file(path))
        return file

    def put(self, key: PurePath, source: BinaryIO) -> None:
        def upload(fs: Any, path: str) -> None:
            # An upload that is closed half way would replace a good file, so only a whole one is moved there.
            partial = f"{path}.{secrets.token_hex(4)}.partial"
            source.seek(0)
            with fs.open_output_stream(partial, compression=None) as target:
                shutil.copyfileobj(source, target, 2**23)
            fs.move(partial, path)

        self._call(key, upload)

    def modified(self, key: PurePath) -> float | None:
        info = self._call(key, lambda fs, path: fs.get_file_info(path))
        return float(info.mtime.timestamp()) if info.is_file else None

    def names(self, folder: PurePath) -> list[str]:
        from pyarrow.fs import FileSelector

        found = self._call(
            folder, lambda fs, path: fs.get_file_info(FileSelector(path, allow_not_found=True))
        )
        return [info.base_name for info in found if info.is_file]

    def remove(self, key: PurePath) -> None:
        with suppress(FileNotFoundError):
            self._call(key, lambda fs, path: fs.delete_file(path))

    def remove_folder(self, folder: PurePath) -> None:
        with suppress(FileNotFoundError):
            self._call(folder, lambda fs, path: fs.delete_dir(path))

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
