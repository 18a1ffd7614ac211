"""Hooks in the interpreter that runs a user's code: on imports, on writing a file, on `breakpoint()`.

This runs before a script does, in any Python from 3.8. It imports only what Python has loaded by then,
because any other module would hide a user's module of the same name.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import FrameType, ModuleType
    from typing import Any

FOLDER_VARIABLE = "TUNER_FOLDER"  # the trial's working directory
ORIGINALS_VARIABLE = "TUNER_ORIGINALS"  # the folders into which its links lead, one on each line
WRITES_VARIABLE = "TUNER_WRITES"  # a file that lists the paths that the trial has written
LAST_ON_PATH_VARIABLE = "TUNER_LAST_ON_PATH"

WROTE, REPLACED = "w", "r"  # each entry of the list begins with one. A replaced file was first read.

NO_DEBUGGER = (
    "A trial has no terminal for a debugger. Debug a function with tuner.run_local(train, params), and a "
    "script by running the command in the first line of its log"
)

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_WEIGHTS = (".pt", ".pth", ".ckpt", ".safetensors", ".h5", ".keras", ".pth.tar")
# These open their file in compiled code, which raises no audit event. The path is their second argument.
_SAVERS = {"torch": ("save", "f"), "safetensors.torch": ("save_file", "filename")}
# The modules that define a Trainer, and the integration of each.
_TRAINERS = {
    "lightning.pytorch": "lightning",
    "pytorch_lightning": "lightning",
    "transformers.trainer": "transformers",
}

_files: _Files | None = None


def install_for_script() -> None:
    sys.path += filter(None, [os.environ.get(LAST_ON_PATH_VARIABLE)])
    watch_imports()
    install_for_trial()


def watch_imports() -> None:
    if not any(isinstance(finder, _ImportHook) for finder in sys.meta_path):
        sys.meta_path.insert(0, _ImportHook())
        for name in {*_SAVERS, *_TRAINERS} & sys.modules.keys():
            _after_import(sys.modules[name])


def install_for_trial() -> None:
    """An audit hook cannot be removed, so this is for a process that ends with its trial."""
    global _files
    if "PYTHONBREAKPOINT" not in os.environ:
        sys.breakpointhook = _refuse_breakpoint
    if WRITES_VARIABLE in os.environ:
        _files = files = _Files()

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "open":
                files.opening(arguments[0], bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)), arguments[2])
            elif event == "os.rename" and arguments[3] == -1:
                files.opening(arguments[1], True, os.O_TRUNC)

        sys.addaudithook(audit)


def _refuse_breakpoint(*args: Any, **kwargs: Any) -> None:
    raise RuntimeError(
        f"{NO_DEBUGGER}. To skip breakpoint(), add `env: {{PYTHONBREAKPOINT: 0}}` to the sweep"
    )


class _Files:
    """Lists the files that the trial writes, and keeps it from writing through a link to an original."""

    def __init__(self) -> None:
        self._list = os.environ[WRITES_VARIABLE]
        self._folder = os.environ[FOLDER_VARIABLE] + os.sep
        self._originals = tuple(each + os.sep for each in os.environ[ORIGINALS_VARIABLE].split("\n"))
        self._written: set[str] = set()
        self._read: set[str] = set()

    def opening(self, file: Any, is_writing: bool, flags: int) -> None:
        if not isinstance(file, (str, bytes, os.PathLike)):
            return
        name = os.fsdecode(file)
        if not (is_writing or name.endswith(_WEIGHTS)):
            return
        try:
            path = os.path.abspath(name)
            is_ours = path.startswith(self._folder)
            if path in self._written or not (is_ours or ".." in name or not os.path.isabs(name)):
                return
            if not is_writing:
                self._read.update([path] if is_ours and os.path.exists(path) else [])
                return
            self._written.add(path)
            if is_ours and os.path.islink(path) and os.readlink(path).startswith(self._originals):
                self._detach(path, keeps_contents=not flags & os.O_TRUNC)
            self._written.add(self._list)
            with open(self._list, "ab") as listed:
                listed.write(os.fsencode((REPLACED if path in self._read else WROTE) + path) + b"\0")
        except (FileNotFoundError, ValueError):  # the user's own call reports that
            return

    def _detach(self, link: str, keeps_contents: bool) -> None:
        folder = os.path.realpath(os.path.dirname(link)) + os.sep
        if os.path.isdir(link) or not folder.startswith(self._folder):
            return
        original = os.path.realpath(link)
        os.unlink(link)
        if keeps_contents:
            __import__("shutil").copyfile(original, link)


class _ImportHook:
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if name != "wandb" and name not in _SAVERS and name not in _TRAINERS:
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
    if module.__name__ in _SAVERS:
        function, parameter = _SAVERS[module.__name__]
        if hasattr(module, function):
            setattr(module, function, _noting_its_file(getattr(module, function), parameter))
    elif module.__name__ in _TRAINERS:
        if hasattr(module, "Trainer") and (integration := _integration(_TRAINERS[module.__name__])):
            integration.connect(module)
    elif hasattr(module, "sdk") and (integration := _integration("wandb")):
        integration.connect(module)


def _noting_its_file(save: Callable[..., Any], parameter: str) -> Callable[..., Any]:
    import functools

    @functools.wraps(save)
    def call(*args: Any, **kwargs: Any) -> Any:
        if _files:
            _files.opening(args[1] if len(args) > 1 else kwargs.get(parameter), True, os.O_TRUNC)
        return save(*args, **kwargs)

    return call


def _is_asked_by_user(frame: FrameType | None) -> bool:
    """A library that looks for wandb must not find the stand-in, which has only what scripts use."""
    while frame and str(frame.f_globals.get("__name__")).startswith(("importlib", "_frozen_importlib")):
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
