"""Makes the service's files private as it starts, also those that an older release or a copy left open.

The folders that TUNER_HOME and TUNER_STORAGE name keep their modes, since they may hold other things too.
"""

import stat
from contextlib import suppress
from pathlib import Path

from tuner import home_lock
from tuner.artifacts import layout, private, secrets
from tuner.artifacts.backends import MARKER
from tuner.db.database import Database
from tuner.settings import Settings


def restrict_home(settings: Settings, database: Database) -> None:
    """Call this before the database is opened."""
    locks = [settings.home / name for name in home_lock.FILES]
    files = [settings.token_file, *settings.home.glob(f"{settings.log_file.name}*"), *locks]
    if database.engine.name == "sqlite" and (name := database.engine.url.database):
        private.make_file(Path(name))  # SQLite gives its mode to the new files beside it
        files += [Path(name + suffix) for suffix in ("-wal", "-shm", "-journal")]
    for file in files:
        private.restrict(file)


def restrict_storage(settings: Settings) -> None:
    """A group that may write to TUNER_STORAGE keeps its rights, except to keys: nodes may be its members."""
    if not isinstance(root := settings.storage_root, Path):
        return
    if not settings.storage:
        private.restrict(root)
    for path in (root / secrets.KEYS, *(root / secrets.KEYS).glob("*")):
        private.restrict(path)
    if not (root / MARKER).exists():  # its disk is not mounted
        return
    rights = 0o770 if root.stat().st_mode & stat.S_IWGRP else 0o700
    for key in (layout.code("any"), layout.trial_folder("any"), layout.working_directory("any")):
        folder = root / key.parts[0]
        with suppress(OSError):  # the write that needs the folder reports the error
            folder.mkdir(mode=rights, exist_ok=True)
        private.restrict(folder, rights)
