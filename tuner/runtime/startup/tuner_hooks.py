"""Hooks in the interpreter that runs a user's code: on imports, on signals, on `breakpoint()`.

This runs before a script does, in any Python from 3.8. It imports only what Python has loaded by then,
because any other module would hide a user's module of the same name.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import FrameType, ModuleType
    from typing import Any

LAST_ON_PATH_VARIABLE = "TUNER_LAST_ON_PATH"
SEED_VARIABLE = "TUNER_TRIAL_SEED"
PYTHONS_VARIABLE = "TUNER_PYTHONS"  # a file with a byte for each Python process that has taken a seed
IMPORTS_VARIABLE = (
    "TUNER_IMPORTS"  # a file with a line for each top-level module, and each folder on the path
)
SIGNALS_VARIABLE = (
    "TUNER_SIGNALS"  # the id of the trial's process, a colon, and a file for `write_signals_to`
)

NO_DEBUGGER = (
    "A trial has no terminal for a debugger. Debug a function with tuner.run_local(train, params), and a "
    "script by running the command in the first line of its log"
)

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
# The modules that hold a global random generator, and the function that seeds each.
_GENERATORS = {"random": "seed", "numpy.random": "seed", "torch": "manual_seed"}
# The modules that define a Trainer or a tracker, with the name of its class and its integration.
_CONNECTED = {
    "lightning.pytorch": ("Trainer", "lightning"),
    "pytorch_lightning": ("Trainer", "lightning"),
    "transformers.trainer": ("Trainer", "transformers"),
    "torch.utils.tensorboard.writer": ("SummaryWriter", "trackers"),
    "tensorboardX.writer": ("SummaryWriter", "trackers"),
    "mlflow.tracking.client": ("MlflowClient", "trackers"),
}

_is_script = False
_seeds: dict[int, int] = {}  # by process


def install_for_script() -> None:
    global _is_script
    # A process that outlives its trial finds no such folder.
    _is_script = os.path.isdir(os.path.dirname(os.environ.get(PYTHONS_VARIABLE, "")))
    sys.path += filter(None, [os.environ.get(LAST_ON_PATH_VARIABLE)])
    _note_imports([*filter(os.path.isabs, sys.path), *(name for name in sys.modules if "." not in name)])
    watch_imports()
    refuse_breakpoints()
    # Not in the script's own subprocesses, which it may stop as it likes.
    parent, _, path = os.environ.get(SIGNALS_VARIABLE, "").partition(":")
    if parent == str(os.getppid()):
        write_signals_to(path)


def watch_imports() -> None:
    if not any(isinstance(finder, _ImportHook) for finder in sys.meta_path):
        sys.meta_path.insert(0, _ImportHook())
        for name in {*_GENERATORS, *_CONNECTED} & sys.modules.keys():
            _after_import(sys.modules[name])


def refuse_breakpoints() -> None:
    if "PYTHONBREAKPOINT" not in os.environ:
        sys.breakpointhook = _refuse_breakpoint


def write_signals_to(path: str) -> int:
    """Have Python append the number of each signal that this process handles. Returns the descriptor."""
    set_wakeup_fd = __import__("_signal").set_wakeup_fd
    set_wakeup_fd(file := os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK))
    os.register_at_fork(after_in_child=lambda: set_wakeup_fd(-1))
    return file


def seed() -> int:
    """The trial's seed, plus one for each earlier process, so that a script's workers draw differently."""
    if os.getpid() not in _seeds:
        with open(os.environ[PYTHONS_VARIABLE], "ab", buffering=0) as counter:
            counter.write(b".")
            _seeds[os.getpid()] = int(os.environ[SEED_VARIABLE]) + counter.tell() - 1
    return _seeds[os.getpid()]


def _note_imports(lines: Sequence[str]) -> None:
    """They are written at once, since a script that is stopped runs no exit handler."""
    if _is_script and IMPORTS_VARIABLE in os.environ:
        try:
            with open(os.environ[IMPORTS_VARIABLE], "ab", buffering=0) as file:
                file.write(os.fsencode("\n".join([*lines, ""])))
        except OSError:  # the disk is full, or the trial has ended
            pass


def _refuse_breakpoint(*args: Any, **kwargs: Any) -> None:
    raise RuntimeError(
        f"{NO_DEBUGGER}. To skip breakpoint(), add `env: {{PYTHONBREAKPOINT: 0}}` to the sweep"
    )


class _ImportHook:
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if path is None and not _is_only_looked_for(sys._getframe(1)):
            _note_imports([name])
        if name != "wandb" and not (_is_script and name in _GENERATORS) and name not in _CONNECTED:
            return None
        others = (each for each in sys.meta_path if type(each).__name__ != type(self).__name__)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.origin:  # a folder of W&B's output is found too, as a namespace package
            return _with_hook(spec)
        if name == "wandb" and _is_asked_by_user(sys._getframe(1)):
            stand_in = _integration("wandb_stand_in")
            return stand_in.spec() if stand_in else spec
        return spec


def _with_hook(spec: Any) -> Any:
    loader = spec.loader
    execute = loader.exec_module

    def exec_module(module: ModuleType) -> None:
        execute(module)
        if module.__name__ == spec.name:
            _after_import(module)

    loader.exec_module = exec_module
    return spec


def _after_import(module: ModuleType) -> None:
    if module.__name__ in _GENERATORS:
        if _is_script and hasattr(module, function := _GENERATORS[module.__name__]):
            getattr(module, function)(seed())
    elif module.__name__ in _CONNECTED:
        kind, name = _CONNECTED[module.__name__]
        if hasattr(module, kind) and (integration := _integration(name)):
            integration.connect(module)
    elif hasattr(module, "sdk") and (integration := _integration("wandb")):
        integration.connect(module)


def _is_only_looked_for(frame: FrameType) -> bool:
    """As by `importlib.util.find_spec`, with which libraries see what else is installed."""
    return getattr(frame.f_back, "f_code", frame.f_code).co_name != "_find_and_load_unlocked"


def _is_asked_by_user(frame: FrameType | None) -> bool:
    """A library that looks for wandb must not find the stand-in, which has only what scripts use."""
    importers = ("importlib", "_frozen_importlib", "tuner.runtime.imports.recording")
    while frame and str(frame.f_globals.get("__name__")).startswith(importers):
        frame = frame.f_back
    file = frame.f_code.co_filename if frame else ""
    return file.startswith(_PACKAGE) or not ("site-packages" in file or "dist-packages" in file)


def _integration(name: str) -> Any:
    """The script's Python may not have Elastic Tuner installed, so it is loaded from this copy."""
    from importlib import import_module, util

    if sys.version_info < (3, 11) or ("tuner" in sys.modules and not hasattr(sys.modules["tuner"], "report")):
        reason = "it needs Python 3.11 or newer, and a project that has no module named tuner"
        print(f"{name} is not connected to the trial: {reason}", file=sys.stderr)
        return None
    if "tuner" not in sys.modules:
        spec: Any = util.spec_from_file_location("tuner", os.path.join(_PACKAGE, "__init__.py"))
        sys.modules["tuner"] = util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["tuner"])
    return import_module(f"tuner.integrations.{name}")
