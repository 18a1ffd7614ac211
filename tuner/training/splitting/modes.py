"""The settings of torch under which a call runs, for a worker that repeats it elsewhere or later."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import backends
from torch.nn.modules import module as modules
from torch.utils.module_tracker import ModuleTracker

_TRACKER = ModuleTracker()


def _attribute(owner: Any, name: str) -> tuple[Callable[[], Any], Callable[[Any], None]]:
    return partial(getattr, owner, name), partial(setattr, owner, name)


_PROCESS_SETTINGS: tuple[tuple[Callable[[], Any], Callable[[Any], None]], ...] = (
    (torch.get_num_threads, torch.set_num_threads),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_default_device, torch.set_default_device),
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
    (backends.cuda.flash_sdp_enabled, backends.cuda.enable_flash_sdp),
    (backends.cuda.mem_efficient_sdp_enabled, backends.cuda.enable_mem_efficient_sdp),
    _attribute(backends.mkldnn, "enabled"),
    *(_attribute(backends.cudnn, name) for name in ("enabled", "allow_tf32", "deterministic")),
)


@dataclass(frozen=True)
class Modes:
    autocast: tuple[tuple[str, torch.dtype, bool], ...]
    settings: tuple[Any, ...]

    @classmethod
    def current(cls) -> Self:
        return cls(autocast(), tuple(_read(get) for get, _ in _PROCESS_SETTINGS))

    def set_for_process(self) -> None:
        for (get, change), value in zip(_PROCESS_SETTINGS, self.settings, strict=True):
            if value is not None and _read(get) != value:
                change(value)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Autocast's cache is off, since what it holds would depend on which shards a worker has run."""
        with ExitStack() as stack:
            stack.enter_context(torch.enable_grad())
            for device, dtype, is_on in self.autocast:
                if is_on or torch.is_autocast_enabled(device):
                    stack.enter_context(torch.autocast(device, dtype, is_on, cache_enabled=False))
            yield


def autocast() -> tuple[tuple[str, torch.dtype, bool], ...]:
    devices = ("cpu", "cuda") if torch.cuda.is_initialized() else ("cpu",)
    return tuple((each, torch.get_autocast_dtype(each), torch.is_autocast_enabled(each)) for each in devices)


def is_in_backward_pass() -> bool:
    return bool(_TRACKER.is_bw)


def obstacle() -> str | None:
    """Return what surrounds the present call and needs to see it as it is, if anything does."""
    if _has_saved_tensor_hooks():
        return "activation checkpointing"
    if torch._C._is_tracing() or torch._C._len_torch_dispatch_stack():
        return "a tracer or a dispatch mode"
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        return "a transform of torch.func"
    hooks = modules._global_forward_pre_hooks, modules._global_forward_hooks, modules._global_backward_hooks
    return "a hook on all modules" if any(hooks) else None


def _has_saved_tensor_hooks() -> bool:
    with suppress(RuntimeError), torch.autograd.graph.disable_saved_tensors_hooks(""):
        return False
    return True


def _read(get: Callable[[], Any]) -> Any:
    """torch refuses to give an older precision setting once a newer one was set."""
    with suppress(RuntimeError):
        return get()
    return None
