"""Explains a trial's error if its cause is a file that was not uploaded, or one that it may not change."""

import re
from pathlib import Path

from tuner.runtime.launch import Launch

_NO_FILE = re.compile(r"FileNotFoundError|No such file or directory|Dataset not found")
_PATH = re.compile(
    r"No such file or directory: ['\"](.+?)['\"]$|FileNotFoundError: (\S+) not found", re.MULTILINE
)
_READ_ONLY = (
    "This machine cannot mount a folder for each trial, so the project's own files are read-only by their "
    "absolute paths. Use a relative path, or list the folder under `share` if all trials are to write in it"
)
_LAST_LINES = 3


def note_for(error: str, launch: Launch, folder: Path) -> str | None:
    """`folder` is the trial's working directory."""
    end = "\n".join(error.splitlines()[-_LAST_LINES:])
    if launch.program.local_folder:
        return _READ_ONLY if "Read-only file system" in end and launch.has_own_folder else None
    if not _NO_FILE.search(end) or error.startswith("cannot run "):
        return None
    found = _PATH.search(end)
    name = (found[1] or found[2]).removeprefix(f"{folder}/") if found else None
    return (
        f"If {f'`{name}`' if name else 'that file'} is on your machine, it was not uploaded. This worker has "
        "only the uploaded folder, without what a .gitignore matches. Put a small file in that folder, or "
        "upload more with `root`. Put large data where the workers can read it, and give its absolute path"
    )
