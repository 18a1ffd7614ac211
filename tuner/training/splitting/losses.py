"""Leaves a module's last operation, its loss function, until the shards' outputs are joined.

A model that returns its own loss is then split in one call, and its loss sees the whole batch.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from tuner.training.splitting import modes

_LOSSES = {
    function
    for name, function in vars(functional).items()
    if name.endswith(("_loss", "cross_entropy", "cross_entropy_with_logits", "kl_div"))
}
_RESHAPES = {Tensor.view, Tensor.reshape, Tensor.flatten, torch.reshape, torch.flatten}


class _Deferred:
    """A call that is made when it is unpickled. A module that computes with one fails, and is not split."""

    def __init__(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        self._call = partial(function, **kwargs), args

    def __reduce__(self) -> Any:
        return self._call


class DeferredLosses(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._autocast = modes.autocast()
        self._reshaped: dict[int, tuple[Tensor, Tensor]] = {}  # a result and its source, by the result's id

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _LOSSES and torch.is_grad_enabled() and modes.autocast() == self._autocast:
            return _Deferred(func, *map(self._from_source, args), **kwargs or {})
        result = func(*args, **kwargs or {})
        if func in _RESHAPES and args and result.dim() and result.dtype == args[0].dtype:
            self._reshaped[id(result)] = result, args[0]
        return result

    def _from_source(self, value: Any) -> Any:
        """If the module also returns the logits that it has flattened, they get the loss's gradient."""
        if id(value) not in self._reshaped:
            return value
        return _Deferred(torch.reshape, self._reshaped[id(value)][1], (-1, *value.shape[1:]))
