"""Chooses the files of a folder that are uploaded."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

_EXCLUDED_NAMES = frozenset(
    {".git", ".hg", ".env", "__pycache__", "node_modules", ".ipynb_checkpoints"}
    | {".mypy_cache", ".pytest_cache", ".ruff_cache"}
)
_EXCLUDED = re.compile(r"\.env\..*|slurm-[\d_]+\.out")
_CODE = (".py", ".sh")
_MAX_FILES_BESIDE_CODE, _MAX_BYTES_BESIDE_CODE = 200, 2**20
_NAMED = 3

# Pairs of a folder and its .gitignore patterns, the outermost folder first.
_Rules = tuple[tuple[Path, GitIgnoreSpec], ...]


def files(folder: Path, leave_out: Collection[Path]) -> Iterator[Path]:
    return _walk(folder, {path.resolve() for path in leave_out}, (), _rules_above(folder))


def files_without_data(folder: Path, leave_out: Collection[Path]) -> Iterator[Path]:
    """Leave out large files, and folders of many files that hold no code."""
    counts, with_code = Counter[Path](), {folder}
    for name, _, names in os.walk(folder, topdown=False):
        place = Path(name)
        counts[place] += len(names)
        counts[place.parent] += counts[place]
        if place in with_code or any(each.endswith(_CODE) for each in names):
            with_code |= {place, place.parent}
    data = [p for p, count in counts.items() if count > _MAX_FILES_BESIDE_CODE and p not in with_code]
    links = [path for path in folder.iterdir() if path.is_symlink() and not any(path.glob("*.py"))]
    for path in files(folder, [*leave_out, *data, *filter(Path.is_dir, links)]):
        if path.name.endswith(_CODE) or path.stat().st_size <= _MAX_BYTES_BESIDE_CODE:
            yield path


def largest(sizes: Mapping[str, int]) -> str:
    names = sorted(sizes, key=lambda name: -sizes[name])[:_NAMED]
    return "The largest are " + ", ".join(f"{name} ({sizes[name] / 2**20:,.1f} MiB)" for name in names)


def fullest(names: Collection[str]) -> str:
    counts = Counter(name.partition("/")[0] + "/" if "/" in name else "./" for name in names)
    return "Most are in " + ", ".join(f"{name} ({count:,})" for name, count in counts.most_common(_NAMED))


def _walk(folder: Path, skipped: set[Path], parents: tuple[Path, ...], rules: _Rules) -> Iterator[Path]:
    real = folder.resolve()
    if real in parents:  # a symlink cycle
        return
    rules += _rules_in(folder)
    for path in sorted(folder.iterdir()):
        if path.name in _EXCLUDED_NAMES or _EXCLUDED.fullmatch(path.name) or path.resolve() in skipped:
            continue
        if _is_ignored(path, rules):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not ((path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()):
            yield from _walk(path, skipped, (*parents, real), rules)


def _rules_above(folder: Path) -> _Rules:
    """Return the .gitignore rules of the folder's parents, up to the root of its git repository.

    If those rules ignore the folder itself, return no rules, because the user asked to upload it.
    """
    rules: _Rules = ()
    chain = [folder, *folder.parents]
    top = next((depth for depth, each in enumerate(chain) if (each / ".git").exists()), 0)
    for depth in range(top, 0, -1):
        rules += _rules_in(chain[depth])
        if _is_ignored(chain[depth - 1], rules):
            return ()
    return rules


def _rules_in(folder: Path) -> _Rules:
    if not (file := folder / ".gitignore").is_file():
        return ()
    patterns: list[Any] = []
    for line in file.read_text("utf-8-sig", errors="replace").splitlines():
        with suppress(ValueError):  # git also skips an invalid pattern
            patterns += GitIgnoreSpec.from_lines([line]).patterns
    return ((folder, GitIgnoreSpec(patterns)),)


def _is_ignored(path: Path, rules: _Rules) -> bool:
    for folder, spec in reversed(rules):
        name = path.relative_to(folder).as_posix() + "/" * path.is_dir()
        if (ignored := spec.check_file(name).include) is not None:
            return ignored
    return False
