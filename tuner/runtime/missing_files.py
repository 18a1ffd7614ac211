"""Explains a trial's error if its cause is a file that was not uploaded."""

import re
from pathlib import Path

from tuner.runtime.protocol import Launch

_NO_FILE = re.compile(r"FileNotFoundError|No such file or directory|Dataset not found")
_PATH = re.compile(
    r"No such file or directory: ['\"](.+?)['\"]$|FileNotFoundError: (\S+) not found", re.MULTILINE
)
_NO_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")
_LAST_LINES = 3


def note_for(error: str, launch: Launch, folder: Path) -> str | None:
    """`folder` is the trial's working directory."""
    end = "\n".join(error.splitlines()[-_LAST_LINES:])
    if local := launch.program.local_folder:
        return _note_for_module(end, local, launch.code)
    if not _NO_FILE.search(end) or error.startswith("cannot run "):
        return None
    found = _PATH.search(end)
    name = (found[1] or found[2]).removeprefix(f"{folder}/") if found else None
    return (
        f"If {f'`{name}`' if name else 'that file'} is on your machine, it was not uploaded. This worker has "
        "only the uploaded folder, without what a .gitignore matches. Put a small file in that folder, or "
        "upload more with `root`. Put large data where the workers can read it, and give its absolute path"
    )


def _note_for_module(error: str, local: Path, code: Path) -> str | None:
    found = _NO_MODULE.search(error)
    stem = found[1].replace(".", "/") if found else None
    names = (f"{place}{stem}{end}" for place in ("", "src/") for end in (".py", "/__init__.py") if stem)
    for name in (name for name in names if (local / name).exists() and not (code / name).exists()):
        return f"`{name}` was not uploaded: a .gitignore matches it, or it is newer than the sweep"
    return None
