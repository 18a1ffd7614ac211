"""Makes torch compute the same bits in every run on a GPU, and notices if the user's code undoes that."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.utils.deterministic
from torch.backends import cudnn

from tuner.runtime.launch import DETERMINISTIC_VARIABLES

_IGNORED = (
    "torch.backends.cudnn.benchmark = True is ignored: it chooses algorithms by timing them, so results "
    "would vary. To allow it, set `deterministic: false` in the sweep file"
)


class _AlwaysFalse:
    """Stands in for the setting `cudnn.benchmark`.

    Turning it off again later would not do, because cuDNN keeps every algorithm that it has once chosen.
    """

    def __init__(self) -> None:
        self._has_warned = False

    def __get__(self, *_: Any) -> bool:
        return False

    def __set__(self, _: Any, value: bool) -> None:
        if value and not self._has_warned:
            self._has_warned = True
            print(_IGNORED, file=sys.stderr)


@contextmanager
def enforced() -> Iterator[None]:
    for name, value in DETERMINISTIC_VARIABLES.items():
        os.environ.setdefault(name, value)
    was_on, warned_only = _mode()
    benchmark = cudnn.benchmark
    with ExitStack() as stack:
        stack.callback(torch.use_deterministic_algorithms, was_on, warn_only=warned_only)
        torch.use_deterministic_algorithms(True)
        # Deterministic mode would fill every new tensor, at the cost of a kernel launch each.
        _set(stack, torch.utils.deterministic, "fill_uninitialized_memory", False)
        _set(stack, cudnn, "benchmark", False)
        stack.callback(setattr, type(cudnn), "benchmark", vars(type(cudnn))["benchmark"])
        type(cudnn).benchmark = _AlwaysFalse()  # type: ignore[attr-defined]
        cudnn.benchmark = benchmark  # so that a setting from the module's import is reported too
        yield


def lapse() -> str | None:
    """Return how the user's code has undone `enforced`, if it has."""
    is_on, warns_only = _mode()
    if not is_on:
        return "its code called torch.use_deterministic_algorithms(False) on a GPU"
    if warns_only:
        return "its code called torch.use_deterministic_algorithms with warn_only=True on a GPU"
    if torch._C._get_cudnn_benchmark():
        return "its code turned on cuDNN's benchmarking through torch.backends.cudnn.flags or set_flags"
    return None


def _mode() -> tuple[bool, bool]:
    return torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()


def _set(stack: ExitStack, module: Any, name: str, value: bool) -> None:
    stack.callback(setattr, module, name, getattr(module, name))
    setattr(module, name, value)
