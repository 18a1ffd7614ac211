"""Loads a function that the SDK has pickled. Uploaded code calls `load`, so its signature must stay."""

import linecache
import pickle
import sys
from pathlib import Path
from typing import Any

from tuner.errors import TrainingError
from tuner.runtime.cache import cached


def version_error(needed: str) -> str | None:
    """A pickled function holds bytecode, which only the same version of Python can run."""
    if needed == (ours := "{}.{}".format(*sys.version_info)):
        return None
    return (
        f"the function was pickled under Python {needed}, and the service has Python {ours}. Use Python "
        f"{ours} here too, or put the function in a file and name it as train.py:train"
    )


def load(module_file: str, data_file: str, python: str) -> Any:
    if error := version_error(python):
        raise TrainingError(error)
    with Path(module_file).with_name(data_file).open("rb") as file:
        unpickler = pickle.Unpickler(file)
        function, (of_main, sources) = unpickler.load(), unpickler.load()
    for each in unpickler.memo.copy().values():
        cached.renew(each)
    vars(sys.modules["__main__"]).update(of_main)
    for name, lines in sources.items():
        linecache.cache[name] = sum(map(len, lines)), None, lines, name
    return function
