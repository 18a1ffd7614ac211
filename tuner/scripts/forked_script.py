"""Runs a Python script in a fork of the process that has made its imports, as `python script.py` would."""

import ctypes
import faulthandler
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from tuner.runtime import generators
from tuner.runtime.imports.import_paths import modules_in
from tuner.runtime.imports.recording import Recorder
from tuner.runtime.launch import Launch
from tuner.runtime.startup import tuner_hooks


def is_possible(first_on_path: Sequence[str]) -> bool:
    """Return whether a fork would find the same modules as a new Python."""
    return not any(modules_in(Path(each)) & sys.modules.keys() for each in first_on_path)


def start(
    launch: Launch,
    arguments: Sequence[str],
    environment: Mapping[str, str],
    first_on_path: Sequence[str],
    stdout: int,
    stderr: int,
) -> int:
    """`arguments` begins with the script. Returns the process's id."""
    if pid := os.fork():
        return pid
    try:
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        faulthandler.disable()
        os.environ.update(environment)
        sys.path[:0] = first_on_path
        tuner_hooks.install_for_script()
        generators.seed_unseeded(tuner_hooks.seed())
        _exit(_run(Recorder(launch), arguments))
    finally:
        os._exit(1)


def run_as_main(imports: Recorder, arguments: Sequence[str]) -> None:
    """`arguments` begins with the script."""
    path = Path(arguments[0]).absolute()
    module = sys.modules["__main__"] = ModuleType("__main__")
    loader = SourceFileLoader("__main__", str(path))
    vars(module).update(__file__=str(path), __loader__=loader, __cached__=None, __annotations__={})
    vars(module).update(__builtins__=sys.modules["builtins"])
    with imports.script(arguments):
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))


def _run(imports: Recorder, arguments: Sequence[str]) -> int:
    try:
        run_as_main(imports, arguments)
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0


def _exit(code: int) -> None:
    """End as Python does: wait for threads, call exit handlers, and close the files that are still open."""
    ctypes.pythonapi.Py_Exit(code)
