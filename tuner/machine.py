"""Identifies this machine, so that a worker can tell whether a sweep was submitted from it."""

import hashlib
import os
import platform
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_SYSTEM_ID = Path("/etc/machine-id")


@cache
def identity() -> str:
    """Neither part is enough alone: many hosts are named alike, and containers share their image's id."""
    system = _SYSTEM_ID.read_text() if _SYSTEM_ID.exists() else ""
    return hashlib.sha256(f"{platform.node()}\n{system}".encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Origin:
    """Where a sweep's code was uploaded from."""

    machine: str
    folder: str
    is_shared: bool = False  # by the nodes of a SLURM cluster

    @property
    def local_folder(self) -> Path | None:
        is_here = (self.is_shared or self.machine == identity()) and os.path.isdir(self.folder)  # noqa: PTH112
        return Path(self.folder) if is_here else None
