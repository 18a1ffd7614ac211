"""Decides where a trial looks for the user's own modules."""

import importlib.util
import sys
from dataclasses import dataclass
from pathlib import Path

from tuner.runtime.launch import Program


@dataclass(frozen=True)
class ImportPaths:
    """What goes before and after the rest of `sys.path`."""

    first: list[str]
    last: list[str]

    def add(self) -> None:
        sys.path[:] = [*self.first, *sys.path, *self.last]


def of(program: Program) -> ImportPaths:
    """As when Python runs a script, a file's neighbours lead.

    A `src` folder comes last, where it hides no library. It comes first if the uploaded code would otherwise
    lose to an installed copy of itself.
    """
    code, source = program.code, program.entrypoint.rpartition(":")[0]
    if program.is_script:
        first = [(code / program.entrypoint).resolve().parent]
        first += [code] if first != [code] and _is_installed(program, code) else []
    else:
        first = [(code / source).parent, code] if program.entry_file else [code]
    last = [src] if (src := code / "src").is_dir() else []
    holds_entry = (program.entry_file or "").startswith("src/") or source.partition(".")[0] in modules_in(src)
    if last and ((holds_entry and not (src / "__init__.py").exists()) or _is_installed(program, src)):
        first, last = first + last, []
    return ImportPaths(list(map(str, first)), list(map(str, last)))


def modules_in(folder: Path) -> set[str]:
    files = {path.stem for path in folder.glob("*.py")}
    return files | {path.parent.name for path in folder.glob("*/__init__.py")}


def _is_installed(program: Program, folder: Path) -> bool:
    """Return whether Python finds one of the folder's modules in the original, as after `pip install -e`."""
    if program.local_folder is None:
        return False
    original = program.local_folder / folder.relative_to(program.code)
    names = (name for name in modules_in(folder) if name.isidentifier() and name not in sys.modules)
    specs = map(importlib.util.find_spec, names)
    return any(original in Path(spec.origin).resolve().parents[:2] for spec in specs if spec and spec.origin)
