"""Finds the installed packages to which a trial's modules belong, and their versions."""

import re
from functools import lru_cache
from importlib.metadata import distributions
from pathlib import Path

from tuner.runtime.protocol import Event, Imported, Packages

_TOP_LEVEL = re.compile(r"\n(\w+)(?:/|\.(?:py|[\w.-]*so),)")
_HEADER = re.compile(r"^(?:Name|Version): *(\S+)", re.MULTILINE)


def resolved(event: Event) -> Event:
    if not isinstance(event, Imported):
        return event
    versions: dict[str, str] = {}
    for folder in filter(Path.is_dir, map(Path, reversed(event.path))):
        installed = _installed_in(folder, folder.stat().st_mtime_ns)
        versions |= {
            name: version for name, version, modules in installed if not modules.isdisjoint(event.modules)
        }
    return Packages(versions)


@lru_cache(maxsize=256)
def _installed_in(folder: Path, changed_at: int) -> list[tuple[str, str, frozenset[str]]]:
    """`packages_distributions` takes ten times as long, and knows only this process's own path."""
    found = []
    for package in distributions(path=[str(folder)]):
        if len(header := _HEADER.findall((package.read_text("METADATA") or "")[:2000])) >= 2:
            modules = _TOP_LEVEL.findall(f"\n{package.read_text('RECORD')}")
            found.append((header[0], header[1], frozenset(modules)))
    return found
