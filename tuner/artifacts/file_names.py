"""Chooses among the names of a trial's files, and shortens their list for a message."""

import fnmatch
import heapq
import posixpath
import re
from collections.abc import Mapping

_NAMED = 8


def matching(sizes: Mapping[str, int], pattern: str) -> dict[str, int]:
    """Return the files that a path, a folder or a glob stands for. `*` alone is every file.

    A pattern counts as a glob only if no file or folder has it as its name. In a glob, `*` also matches `/`,
    and a folder that matches stands for all that is in it.
    """
    path = pattern and posixpath.normpath(pattern)
    if pattern == "*" or path == ".":
        return dict(sizes)
    if named := {name: size for name, size in sizes.items() if f"{name}/".startswith(f"{path}/")}:
        return named
    globs = {glob + inside for glob in (path, path.replace("**/", "")) for inside in ("", "/*")}
    expression = re.compile("|".join(map(fnmatch.translate, globs)))
    return {name: size for name, size in sizes.items() if expression.match(name)}


def some(sizes: Mapping[str, int]) -> str:
    """Name the largest few files on one line, and count the others."""
    largest = set(heapq.nlargest(_NAMED, sizes, key=sizes.__getitem__))
    named = ", ".join(name if name.isprintable() else repr(name) for name in sizes if name in largest)
    return f"{named} and {len(sizes) - _NAMED:,} more" if len(sizes) > _NAMED else named
