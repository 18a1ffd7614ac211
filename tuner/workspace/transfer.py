"""With a bucket, a trial's folder goes from one worker to another as an archive."""

import io
import json
import tarfile
from contextlib import suppress
from typing import BinaryIO

from tuner.workspace import changes
from tuner.workspace.folders import Folders, Record, walk

_DELETED = "deleted.json"


def pack(folders: Folders, target: BinaryIO) -> bool:
    """Returns whether the trial has changed anything. It may be running."""
    found = changes.find(folders) if folders.has_own else changes.Changes()
    members = {f"own/{name}": folders.own / name for name in [*found.folders, *found.files]}
    members |= {f"outputs/{name}": folders.outputs / name for name, _ in walk(folders.outputs)}
    with tarfile.open(fileobj=target, mode="w") as archive:
        deleted, listing = json.dumps(sorted(found.deleted)).encode(), tarfile.TarInfo(_DELETED)
        listing.size = len(deleted)
        archive.addfile(listing, io.BytesIO(deleted))
        for name, path in members.items():
            with suppress(FileNotFoundError):
                archive.add(path, name, recursive=False)
    return bool(members or found.deleted)


def unpack(source: BinaryIO, folders: Folders) -> None:
    """The archive is our own, and its links may lead anywhere."""
    staged = Record.path(folders.trial).parent
    with tarfile.open(fileobj=source, mode="r|", bufsize=2**23) as archive:
        archive.extraction_filter = lambda member, _: member
        archive.extractall(staged)
    if (staged / "own").exists():
        (staged / "own").rename(folders.own)
    Record(deleted=json.loads((staged / _DELETED).read_text())).write(folders.trial)
