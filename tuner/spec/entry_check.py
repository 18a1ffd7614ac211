"""Checks that the code has the file and the function that a sweep runs. None of the code is run."""

import os
import symtable
import warnings
from difflib import get_close_matches
from pathlib import Path

from tuner.errors import Mistake
from tuner.spec import doubts
from tuner.spec.sweep import SweepSpec

# With one of these, a module can have names that its source does not show.
_DYNAMIC = (b"import *", b"__getattr__", b"globals(", b"vars(", b"locals(", b"setattr(", b"exec(")


def missing_file(spec: SweepSpec, code: Path) -> Mistake | None:
    """Return an error if `code`, a folder or one file, lacks the file that the sweep runs."""
    if not spec.entry_file:
        return None
    found = code.name == spec.entry_file if code.is_file() else (code / spec.entry_file).is_file()
    message = (
        f"there is no file {spec.entry_file} in {os.path.normpath(code.absolute())}. The path begins at the "
        "uploaded folder, which `root` or --code sets"
    )
    return None if found else Mistake(spec.entry_key, message)


def warnings_that_hold(found: list[str], source: bytes) -> list[str]:
    """`source` is the entry file. A W&B script needs no arguments, because it has `wandb.config`."""
    return [each for each in found if not (each.endswith(doubts.NO_ARGUMENTS) and b"wandb" in source)]


def missing_function(spec: SweepSpec, source: bytes) -> Mistake | None:
    """Return an error if `source`, the contents of the entry file, cannot define the sweep's function."""
    if not spec.entrypoint or any(word in source for word in _DYNAMIC):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            table = symtable.symtable(source, "", "exec")  # type: ignore[arg-type]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None  # the workers' Python may be newer, and reports the error if it is not
    if (name := spec.entrypoint.rpartition(":")[2]) in table.get_identifiers():
        return None
    functions = [symbol.get_name() for symbol in table.get_symbols() if symbol.is_namespace()]
    close = get_close_matches(name, functions, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"It defines: {', '.join(functions[:20]) or 'nothing'}"
    return Mistake("entrypoint", f"{spec.entry_file} has no function {name!r}. {hint}")
