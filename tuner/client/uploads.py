"""Uploads code, and notices that a sweep's folder has changed since it was uploaded."""

import hashlib
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tuner import machine
from tuner.artifacts import archive
from tuner.client.submission import StrPath
from tuner.client.transport import Transport
from tuner.errors import InputError
from tuner.settings import Settings
from tuner.spec.entries import EntryKeys


def send(transport: Transport, packed: bytes) -> str:
    """Returns the upload's digest."""
    headers = {"Content-Type": "application/zip"}
    return str(transport.json("POST", "/code", content=packed, headers=headers, repeatable=True)["code"])


def is_local(transport: Transport) -> bool:
    return bool(transport.json("GET", "/cluster").get("machine") == machine.identity())


def new_code(transport: Transport, folder: StrPath | None) -> dict[str, str]:
    """Upload the folder, if there is one. Returns the keys that name it in a request."""
    return {} if folder is None else {"code": send(transport, _pack(transport, Path(folder)))}


def warn_if_changed(transport: Transport, spec: Mapping[str, Any], digest: str | None) -> None:
    """The folder can be compared only on the machine from which it was uploaded."""
    origin = spec.get("origin")
    if not digest or not origin or "python" in spec or origin["machine"] != machine.identity():
        return
    folder = Path(origin["folder"])
    entry = EntryKeys.model_validate({key: spec.get(key) for key in EntryKeys.model_fields}).entry_file
    with suppress(InputError):  # it is gone, or has become too large
        sources = [folder, *([folder / entry] if entry else [])]  # a single file may have been uploaded
        if all(hashlib.sha256(_pack(transport, source)).hexdigest() != digest for source in sources):
            warnings.warn(
                f"the files in {folder} have changed since the upload, and the trials still run the uploaded "
                "code. To run the new code, give that folder with --code, or as `code` in the SDK",
                stacklevel=3,
            )


def _pack(transport: Transport, source: Path) -> bytes:
    own_paths = Settings.from_environment().own_paths
    return archive.pack(source, leave_out=own_paths, is_local=lambda: is_local(transport))
