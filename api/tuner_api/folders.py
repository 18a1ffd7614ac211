"""A trial's files as the page and the API's messages show them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tuner.db.tables import EventRow
from tuner_api import views

_ROWS = 50
_STARTS = ("started", "restarted", "resumed")


@dataclass
class Entry:
    name: str  # a folder's ends in `/`
    files: int = 0
    size: int = 0


@dataclass(frozen=True)
class Listing:
    """One page of what lies directly in a folder."""

    folder: str  # its path, which ends in `/`. The top's is empty
    entries: list[Entry]
    page: int
    pages: int


def listing(sizes: Mapping[str, int], query: Mapping[str, str]) -> Listing:
    """List the folder that the page's address names, with its folders first."""
    folder, wanted = query.get("folder", ""), query.get("find", "").casefold()
    folder = folder if folder.endswith("/") else ""
    entries: dict[str, Entry] = {}
    for path, size in sizes.items():
        name = "".join(path.removeprefix(folder).partition("/")[:2])
        if path.startswith(folder) and wanted in name.casefold():
            entry = entries.setdefault(name, Entry(name))
            entry.files, entry.size = entry.files + 1, entry.size + size
    ordered = sorted(entries.values(), key=lambda entry: (not entry.name.endswith("/"), entry.name))
    pages, asked = max(1, math.ceil(len(ordered) / _ROWS)), query.get("page", "")[:9]
    page = min(pages, max(1, int(asked))) if asked.isdecimal() else 1
    return Listing(folder, ordered[(page - 1) * _ROWS : page * _ROWS], page, pages)


def left_behind(events: Sequence[EventRow | views.Event]) -> str | None:
    """Where the files are that the storage could not take, unless the trial has run again since."""
    last = next((event for event in reversed(events) if event.type in ("files_left", *_STARTS)), None)
    return last.reason if last and last.type == "files_left" else None
