"""A sweep's code as a zip archive. The client packs it, the API checks it, and workers unpack it."""

import io
import lzma
import os
import re
import stat
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from tuner.artifacts import selection
from tuner.errors import InputError, TooLargeError

MAX_BYTES = 100 * 2**20
MAX_UNPACKED_BYTES = 500 * 2**20
MAX_FILES = 20_000
_MAX_NAME_BYTES, _MAX_PATH_BYTES = 255, 2048
_UNREADABLE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, RuntimeError, EOFError, ValueError)
_FINDER_FILES = re.compile(r"__MACOSX/|\.DS_Store$")  # which macOS adds to a zip archive

# The placeholder name of a Python file that was uploaded without one. `unpack` renames the file to match the
# sweep's entrypoint.
UNNAMED = "<unnamed>.py"

_ADVICE = "Add large data to .gitignore, and keep it where the workers can read it"


def pack(
    source: Path | None,
    added: Mapping[str, bytes] | None = None,
    *,
    leave_out: Collection[Path] = (),
    is_local: Callable[[], bool] = lambda: False,
) -> bytes:
    """Zip a folder or one file, and `added`. Equal contents give equal bytes, and so are stored once.

    If the folder is large and `is_local()`, its data is left out, since the workers can read it where it is.
    """
    if source and not source.exists():
        raise InputError(f"the code folder {source} does not exist")
    added, subject = added or {}, source or "the function, with what it refers to,"
    try:
        paths = _listed(source, selection.files, leave_out) if source else {}
        sizes = {name: path.stat().st_size for name, path in paths.items()}
        if source and (len(sizes) > MAX_FILES or sum(sizes.values()) > MAX_BYTES) and is_local():
            paths = _listed(source, selection.files_without_data, leave_out)
            sizes = {name: path.stat().st_size for name, path in paths.items()}
        sizes |= {name: len(content) for name, content in added.items()}
        _check_size(sizes, f"{subject} holds")
        data = _zip({name: path.read_bytes() for name, path in paths.items()} | dict(added))
    except OSError as error:
        raise InputError(f"cannot read {error.filename} to upload it: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        advice = _ADVICE if source else "Let the function read large data from a file"
        raise TooLargeError(
            f"{subject} packs to over {MAX_BYTES >> 20} MiB. {selection.largest(sizes)}. {advice}"
        )
    return data


def _listed(
    source: Path, walk: Callable[[Path, Collection[Path]], Iterator[Path]], leave_out: Collection[Path]
) -> dict[str, Path]:
    if not source.is_dir():
        return {source.name: source}
    paths = islice(walk(root := source.absolute(), leave_out), MAX_FILES + 1)
    return {path.relative_to(root).as_posix(): path for path in paths}


def _check_size(sizes: Mapping[str, int], subject: str) -> None:
    if len(sizes) > MAX_FILES or sum(sizes.values()) > MAX_UNPACKED_BYTES:
        found = selection.fullest(sizes) if len(sizes) > MAX_FILES else selection.largest(sizes)
        limits = f"{MAX_UNPACKED_BYTES >> 20} MiB or {MAX_FILES:,} files"
        raise TooLargeError(f"{subject} over {limits}. {found}. {_ADVICE}")


def from_upload(data: bytes, filename: str | None) -> bytes:
    """Validate an uploaded zip archive or single Python file, and return it as a zip archive."""
    if not data:
        raise InputError("the upload is empty: send a zip archive or one Python file")
    if not data.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        if b"\0" in data:  # source code has no NUL byte, but other archive formats do
            raise InputError("the upload is neither a zip archive nor a Python file")
        data = _zip({filename or UNNAMED: data})
    _check(data)
    return data


def from_files(files: Mapping[str, bytes]) -> bytes:
    """Validate a folder that was uploaded file by file, and return it as a zip archive."""
    for name in files:
        _check_path(name)
    with tempfile.TemporaryDirectory(prefix="tuner-") as folder:
        for name, content in files.items():
            try:
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(content)
            except (FileExistsError, IsADirectoryError, NotADirectoryError, ValueError):
                raise InputError(f"{name!r} cannot be the path of one of these files") from None
        return pack(Path(folder))


def read(archive: BinaryIO, name: str) -> bytes | None:
    """Return the contents of the file `name`, or None. A single unnamed file matches any name."""
    with zipfile.ZipFile(archive) as file:
        members = _files_in(file)
        member = members.get(UNNAMED if list(members) == [UNNAMED] else name)
        return file.read(member) if member else None


def python_files(archive: BinaryIO) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(archive) as file:
        for name, member in _files_in(file).items():
            if name == UNNAMED or name.endswith(".py"):
                yield name, file.read(member)


def repacked_around(archive: BinaryIO, entry_file: str) -> bytes | None:
    """Return an archive that has `entry_file`, for one that lacks it. None if the file cannot be found.

    It may lie in the archive's only folder, as in a zip of a project's folder. Or it may lie in a zip that
    was uploaded beside other files. That one is unpacked, and the others replace files of the same names.
    """
    with zipfile.ZipFile(archive) as file:
        if project := _project_in(file, entry_file):
            return _zip({name: file.read(member) for name, member in project.items()})
        files = {name: file.read(member) for name, member in _files_in(file).items()}
    zips = [name for name in files if "/" not in name and name.lower().endswith(".zip")]
    holders = [name for name in zips if _has_project(files[name], entry_file)]
    if len(holders) > 1:
        raise InputError(f"both {holders[0]} and {holders[1]} have {entry_file}: upload only one of them")
    if not holders:
        return None
    _check(inner := files.pop(holders[0]))
    with zipfile.ZipFile(io.BytesIO(inner)) as file:
        packed = _zip({name: file.read(each) for name, each in _project_in(file, entry_file).items()} | files)
    _check(packed)
    return packed


def _has_project(data: bytes, entry_file: str) -> bool:
    with suppress(*_UNREADABLE), zipfile.ZipFile(io.BytesIO(data)) as file:
        return bool(_project_in(file, entry_file))
    return False


def _project_in(archive: zipfile.ZipFile, entry_file: str) -> dict[str, zipfile.ZipInfo]:
    """The files of the archive, or of its only folder, if `entry_file` is among them."""
    members = {name: each for name, each in _files_in(archive).items() if not _FINDER_FILES.match(name)}
    if entry_file not in members and len({name.partition("/")[0] for name in members}) == 1:
        members = {name.partition("/")[2]: each for name, each in members.items()}
    return members if entry_file in members else {}


def unpack(archive: Path | None, folder: Path, entry_file: str | None) -> None:
    """Extract the archive into `folder`, unless that exists. Several workers may call this at once."""
    if folder.exists():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        staged = Path(scratch, "code")
        staged.mkdir()
        if archive:
            with zipfile.ZipFile(archive) as file:
                file.extractall(staged)
        for path in filter(Path.is_file, staged.rglob("*")):  # `pack` does not store file modes
            with path.open("rb") as content:
                if content.read(2) == b"#!":
                    path.chmod(path.stat().st_mode | stat.S_IXUSR)
        if entry_file and (staged / UNNAMED).exists():
            (staged / entry_file).parent.mkdir(parents=True, exist_ok=True)
            (staged / UNNAMED).rename(staged / entry_file)
        try:
            staged.rename(folder)
        except OSError:
            if not folder.exists():
                raise


def _files_in(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """The keys have no leading ./"""
    return {PurePosixPath(each.filename).as_posix(): each for each in archive.infolist() if not each.is_dir()}


def _zip(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _check_path(name: str) -> None:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise InputError(f"the path {name!r} leads out of the code's folder")
    if len(os.fsencode(name)) > _MAX_PATH_BYTES or any(
        len(os.fsencode(p)) > _MAX_NAME_BYTES for p in path.parts
    ):
        raise InputError(
            f"the path {name[:60]!r}... is too long: a name can have {_MAX_NAME_BYTES} bytes, and a whole "
            f"path {_MAX_PATH_BYTES:,}"
        )


def _check_files_are_no_folders(archive: zipfile.ZipFile) -> None:
    folders = {parent.as_posix() for name in archive.namelist() for parent in PurePosixPath(name).parents}
    folders |= {PurePosixPath(each.filename).as_posix() for each in archive.infolist() if each.is_dir()}
    if both := sorted(folders & _files_in(archive).keys()):
        raise InputError(f"the archive has {both[0]!r} both as a file and as a folder")


def _check(data: bytes) -> None:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            sizes = Counter[str]()
            for member in members:
                sizes[member.filename] += member.file_size
            _check_size(sizes, "the archive unpacks to")
            for member in members:
                _check_path(member.filename)
                if stat.S_ISLNK(member.external_attr >> 16):
                    raise InputError(f"{member.filename!r} is a link: put the file itself in the archive")
            _check_files_are_no_folders(archive)
            if damaged := archive.testzip():
                raise InputError(f"the zip archive is damaged at {damaged!r}")
    except _UNREADABLE as error:
        raise InputError(f"the zip archive cannot be read: {error}") from error
