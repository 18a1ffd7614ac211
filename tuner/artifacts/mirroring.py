"""Makes a folder show another's files, so that writing in the first does not change the second.

Subfolders are recreated and small files are copied, the shallowest first, as far as that is cheap. The rest
are symbolic links.
"""

import os
import shutil
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path

MAX_ENTRIES = 2000
MAX_COPIED_FILE_BYTES, MAX_COPIED_BYTES = 2**20, 16 * 2**20
MAX_ENTRIES_IN_A_FOLDER = 20_000

_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}


def mirror(source: Path, target: Path, is_left_out: Callable[[Path], bool]) -> list[Path]:
    """Add to `target` what it lacks of `source`. Returns the added paths, each after its folder."""
    added: list[Path] = []
    entries_left, bytes_left = MAX_ENTRIES, MAX_COPIED_BYTES
    folders = deque([(source, target)])
    while folders:
        real, shown = folders.popleft()
        for name in names_in(real):
            path, twin = real / name, shown / name
            if name == "__pycache__" or is_left_out(path):
                continue
            if os.path.lexists(twin):
                if twin.is_dir() and not twin.is_symlink():
                    folders.append((path, twin))
                continue
            # Another program may remove an entry meanwhile, and some cannot be read.
            with suppress(FileNotFoundError, PermissionError):
                is_plain = not path.is_symlink() and not name.startswith(".")
                size = path.lstat().st_size
                if is_plain and path.is_dir() and (count := _count_if_within(path, entries_left)) is not None:
                    twin.mkdir()
                    folders.append((path, twin))
                    entries_left -= count
                elif is_plain and path.is_file() and _is_copied(name, size, bytes_left):
                    shutil.copy2(path, twin)
                    bytes_left -= size
                else:
                    twin.symlink_to(path)
                added.append(twin)
    return added


def names_in(folder: Path, most: int = MAX_ENTRIES_IN_A_FOLDER) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return sorted(entry.name for entry in islice(entries, most))
    return []


def _count_if_within(folder: Path, most: int) -> int | None:
    names = names_in(folder, most + 1)
    return None if len(names) > most or _ENVIRONMENT_MARKS & {*names} else len(names)


def _is_copied(name: str, size: int, bytes_left: int) -> bool:
    """Python follows a script's link, and would then import and write beside the original."""
    return name.endswith(".py") or size <= min(MAX_COPIED_FILE_BYTES, bytes_left)
