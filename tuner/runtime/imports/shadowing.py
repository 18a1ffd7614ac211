"""Lets a user's module take the place of a loaded one of the same name, as under `python train.py`.

A trial's process has imported hundreds of modules before the user's code, such as `statistics`.
"""

import sys
from pathlib import Path

from tuner.runtime.imports.import_paths import ImportPaths, modules_in
from tuner.runtime.launch import Program

_KEPT = {"__main__", "encodings", "tuner"}


def unload_shadowed(program: Program, paths: ImportPaths) -> None:
    """Libraries that have already imported such a module go on using it."""
    own = set().union(*(modules_in(Path(folder)) for folder in paths.first))
    names = own - _KEPT - {Path(program.entry_file or "").stem}
    if shadowed := {name for name in names if name in sys.modules and _is_found_on_the_path(name)}:
        for name in [name for name in sys.modules if name.partition(".")[0] in shadowed]:
            del sys.modules[name]


def _is_found_on_the_path(name: str) -> bool:
    return getattr(sys.modules[name].__spec__, "origin", None) not in ("built-in", "frozen")
