"""Reads the source of an installed package, without importing it."""

from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path


def python_files(module: str) -> dict[str, bytes]:
    """All files of the package that has this module, by their paths from that package's name on."""
    with suppress(OSError, ValueError):
        if spec := find_spec(module.partition(".")[0]):
            folders = map(Path, spec.submodule_search_locations or ())
            paths = {str(each.relative_to(top.parent)): each for top in folders for each in top.rglob("*.py")}
            paths = paths or {f"{spec.name}.py": Path(spec.origin or "")}
            return {name: path.read_bytes() for name, path in paths.items()}
    return {}
