"""Writes downloads to the user's disk. A file gets its name only once it is whole."""

import io
import os
import shutil
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from tuner.artifacts.atomic import write_atomically
from tuner.errors import InputError

_CHUNK_BYTES = 2**16


def save(chunks: Iterable[bytes], target: Path) -> None:
    with _writing(target, sync=True) as file:
        file.writelines(chunks)


def unpack(chunks: Iterator[bytes], folder: Path) -> Iterator[str]:
    """Write the files of a tar archive as it arrives, and yield the name of each that is done.

    An archive that is cut off between two files ends without an error, so the caller must check the names.
    """
    with tarfile.open(fileobj=_Reader(chunks), mode="r|", bufsize=_CHUNK_BYTES, encoding="utf-8") as archive:
        for member in archive:
            if member.isfile() and (content := archive.extractfile(member)):
                with _writing(path_in(folder, member.name), sync=False) as file:
                    shutil.copyfileobj(content, file, _CHUNK_BYTES)
                yield member.name


def path_in(folder: Path, name: str) -> Path:
    """A link in the folder may lead out of it, and so may a name with a backslash or a colon on Windows."""
    path = folder / name
    if path.name == ".." or not Path(os.path.realpath(path.parent)).is_relative_to(os.path.realpath(folder)):
        raise InputError(f"cannot write {name!r}, since its path leads out of {folder}: use another folder")
    return path


@contextmanager
def _writing(target: Path, sync: bool) -> Iterator[BinaryIO]:
    try:
        with write_atomically(target, sync=sync) as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from error


class _Reader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
