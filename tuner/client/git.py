"""Notes the commit of the project from which a sweep is submitted."""

import subprocess
from contextlib import suppress
from pathlib import Path

from tuner.spec.surroundings import Git

_COMMIT = "# branch.oid "
_MAX_SECONDS = 10


def state_of(folder: Path) -> Git | None:
    """None outside a repository, before its first commit, or without git."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--no-ahead-behind"]
    with suppress(OSError, subprocess.SubprocessError):
        output = subprocess.run(
            command, cwd=folder, capture_output=True, check=True, timeout=_MAX_SECONDS
        ).stdout
        lines = output.decode(errors="replace").splitlines()
        if (commit := lines[0].removeprefix(_COMMIT)).isalnum():
            return Git(commit=commit, dirty=not lines[-1].startswith("#"))
    return None
