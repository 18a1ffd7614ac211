"""Keeps the embedded cluster's log folder bounded. Ray leaves files there for every actor that ever ran."""

import re
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tuner.engine.cluster.startup import RAY_FOLDER

_KEPT_SECONDS = 600
_ACTORS_FILE = re.compile(r"(?:worker-.*-|python-core-worker-.*_|event_[A-Z_]+_)(\d+)\.(?:out|err|log)")


def remove_old(scratch: Path) -> None:
    """Remove the files of actors that ended a while ago. What they printed is in the service's log."""
    for path in (scratch / RAY_FOLDER / "session_latest" / "logs").rglob("*"):
        if (match := _ACTORS_FILE.match(path.name)) and not psutil.pid_exists(int(match[1])):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                    path.unlink()
