"""Calls a function before each line that chosen frames run. Meanwhile, all Python code is slower."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any


def start(frame: FrameType, at_event: Callable[[FrameType, str, Any], Any]) -> None:
    """This does nothing under a debugger, whose trace function must stay."""
    if sys.gettrace() in (None, _ignore_call):
        frame.f_trace = at_event
        resume()


def stop() -> bool:
    """Return whether it was tracing."""
    if was_tracing := sys.gettrace() is _ignore_call:
        sys.settrace(None)
    return was_tracing


def resume() -> None:
    if sys.gettrace() is None:
        sys.settrace(_ignore_call)


def _ignore_call(frame: FrameType, event: str, argument: object) -> None:
    """Python calls a frame's trace function only while the thread has one too."""
