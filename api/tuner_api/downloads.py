"""Streams a trial's stored files as responses, one by one or as a tar archive, in bounded memory."""

import os
import tarfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from typing import BinaryIO
from urllib.parse import quote

from fastapi.responses import StreamingResponse

from tuner.artifacts import file_names
from tuner.errors import NotFoundError

FILE_TYPE, ARCHIVE_TYPE = "application/octet-stream", "application/x-tar"

_CHUNK_BYTES = 2**20
_READ_AT_ONCE = 16  # small files, each of which waits for a bucket's answer

Open = Callable[[str], BinaryIO]


def of_file(file: BinaryIO, name: str) -> StreamingResponse:
    """Stream an open file. In a folder, it stays readable even if the trial replaces it meanwhile."""
    size = _size(file)
    return StreamingResponse(
        _chunks(file, size), media_type=FILE_TYPE, headers=_headers(name) | {"Content-Length": str(size)}
    )


def of_files(open_file: Open, sizes: Mapping[str, int], archive_name: str) -> StreamingResponse:
    """Stream a tar archive. Unlike a zip archive, it has no index to hold, and can be unpacked as it arrives.

    If the storage lacks some of the files, the others are sent, and then the response breaks off.
    """
    chunks = filter(None, _archive(open_file, sizes))
    first = next(chunks)  # an error can have its own status only before the response begins
    return StreamingResponse(chain([first], chunks), media_type=ARCHIVE_TYPE, headers=_headers(archive_name))


def _archive(open_file: Open, sizes: Mapping[str, int]) -> Iterator[bytes]:
    """`sizes` only sorts out the large files, since a running trial may have replaced one."""
    now, unsent = int(time.time()), dict(sizes)
    small = [name for name, size in sizes.items() if size <= _CHUNK_BYTES]

    def member(name: str, file: BinaryIO, size: int) -> Iterator[bytes]:
        header = tarfile.TarInfo(name)
        header.size, header.mtime = size, now
        yield header.tobuf(tarfile.PAX_FORMAT, "utf-8")
        yield from _chunks(file, size)
        yield bytes(-size % tarfile.BLOCKSIZE)
        del unsent[name]

    def member_if_small(name: str) -> bytes:
        with suppress(FileNotFoundError), open_file(name) as file:
            if (size := _size(file)) <= _CHUNK_BYTES:
                return b"".join(member(name, file, size))
        return b""

    with ThreadPoolExecutor(_READ_AT_ONCE) as pool:
        for start in range(0, len(small), _READ_AT_ONCE):
            yield b"".join(pool.map(member_if_small, small[start : start + _READ_AT_ONCE]))
    for name in list(unsent):
        try:
            file = open_file(name)
        except FileNotFoundError:
            continue
        yield from member(name, file, _size(file))
    if unsent:
        raise NotFoundError(f"the service's storage no longer has {file_names.some(unsent)}")
    yield bytes(2 * tarfile.BLOCKSIZE)  # the end of an archive


def _chunks(file: BinaryIO, size: int) -> Iterator[bytes]:
    with file:
        while size:
            if not (chunk := file.read(min(size, _CHUNK_BYTES))):
                raise OSError("a stored file became shorter while it was read")
            size -= len(chunk)
            yield chunk


def _size(file: BinaryIO) -> int:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return size


def _headers(name: str) -> dict[str, str]:
    return {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "X-Content-Type-Options": "nosniff",
    }
