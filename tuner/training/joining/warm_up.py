"""Lets a joiner pay for its first GPU step while the other workers still train.

A process's first step loads CUDA's libraries and kernels, and chooses an algorithm for each shape. All
workers would wait for that. So the leader describes how its first shard called the tracked modules, and a
joiner repeats those calls with made-up values. It uses copies of its modules, so that nothing which a module
caches from those values can reach the trial. The copies share the weights' memory, since a GPU may have no
room for them twice. A call that changes one does no harm: the leader's weights replace them all.
"""

import copy
import io
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tuner.training import tensor_lists
from tuner.training.state import hashes
from tuner.training.state.tracking import Tracked

_MAX_CALL_BYTES = 2**16
_SMALL = 16


class CallRecorder:
    """Describes the first call of each tracked module that is in training mode, until `finish`."""

    def __init__(self, tracked: Tracked, device: torch.device) -> None:
        self._device = device
        self._calls: dict[str, bytes] = {}
        self._hooks = ExitStack()
        for name, module in _callable_modules(tracked.modules).items():
            if module.training:  # in eval mode, a hook turns off the fused path of torch's transformer layer
                hook = module.register_forward_pre_hook(partial(self._record, name), with_kwargs=True)
                self._hooks.enter_context(hook)

    def finish(self) -> dict[str, bytes]:
        self._hooks.close()
        return self._calls

    def _record(self, name: str, _: nn.Module, args: Any, kwargs: Any) -> None:
        if torch.compiler.is_compiling() or name in self._calls:  # a compiled graph must not depend on this
            return
        kind, stream = self._device.type, io.BytesIO()
        with suppress(Exception):  # an argument cannot be pickled
            autocast = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
            _Describer(stream).dump((args, kwargs, autocast, torch.is_grad_enabled()))
            if stream.tell() <= _MAX_CALL_BYTES:
                self._calls[name] = stream.getvalue()


def run(tracked: Tracked, calls: Mapping[str, bytes], device: torch.device) -> None:
    """Repeat the calls with their backward passes, and step copies of the optimizers on small tensors."""
    try:
        shared = {id(each): _sharing_memory(each) for each in tracked.parameters()}
        modules, optimizers = copy.deepcopy((tracked.modules, tracked.optimizers), dict(shared))
        for name, module in _callable_modules(modules).items():
            if name in calls:
                _repeat(module, calls[name], device)
        trained = [each for each in shared.values() if each.grad is not None]
        for each in trained:
            each.grad = None
            each.data = each.new_ones([min(length, _SMALL) for length in each.shape])
            each.grad = torch.ones_like(each)
        for optimizer in optimizers:
            optimizer.step()
        _common_operations(trained, device)
    except torch.OutOfMemoryError:
        raise  # the trial can go on without a joiner that fails now, but not if it fails in a step
    except Exception as error:  # made-up values may not suit the user's code
        print(f"The GPU could not be warmed up, so the first step will be slow: {error!r}", file=sys.stderr)


def _sharing_memory(parameter: Tensor) -> Tensor:
    twin = Tensor._make_subclass(type(parameter), parameter.data, parameter.requires_grad)
    vars(twin).update(vars(parameter))
    return twin


def _repeat(module: nn.Module, call: bytes, device: torch.device) -> None:
    args, kwargs, autocast, with_gradients = _Inventor(io.BytesIO(call)).load()
    with torch.autocast(device.type, autocast, autocast is not None), torch.set_grad_enabled(with_gradients):
        outputs = [each for each in _tensors(module(*args, **kwargs)) if each.requires_grad]
    torch.autograd.backward(outputs, [torch.ones_like(each) for each in outputs])


def _common_operations(parameters: list[Tensor], device: torch.device) -> None:
    """Load the kernels that most steps use outside the model, and those that this library adds."""
    scores = torch.ones(8, 8, dtype=torch.uint8, device=device).float().div(2).sub(1).requires_grad_()
    labels = scores.argmax(1)
    (nn.functional.cross_entropy(scores, labels) * 0.5 + scores.mean()).backward()
    tensor_lists.read([scores.sum(), scores.sum(), (labels == 0).sum()])
    nn.utils.clip_grad_norm_(parameters, 1.0)
    for tensor in (scores.detach(), labels):
        tensor_lists.copy([tensor], tensor_lists.add([tensor], [tensor]))
    hashes.on_device([scores, scores.new_ones(65, 64)])  # a large tensor takes more kernels


def _callable_modules(modules: Mapping[str, nn.Module]) -> dict[str, nn.Module]:
    """Replace each container that has no `forward`, such as a ModuleDict, with its members."""
    found: dict[str, nn.Module] = {}
    for name, module in modules.items():
        if type(module).forward is nn.Module.forward and "forward" not in vars(module):
            found |= _callable_modules({f"{name}.{key}": child for key, child in module.named_children()})
        else:
            found[name] = module
    return found


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(item)


class _Describer(pickle.Pickler):
    """Pickles each tensor's layout in place of its values."""

    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return None
        return tuple(value.shape), value.stride(), value.dtype, value.device, value.requires_grad


class _Inventor(pickle.Unpickler):
    """Fills each tensor with ones, which are valid as indices, lengths, masks and probabilities."""

    def persistent_load(self, layout: Any) -> Tensor:
        shape, strides, dtype, device, requires_grad = layout
        tensor = torch.empty_strided(shape, strides, dtype=dtype, device=device)
        return tensor.fill_(1).requires_grad_(requires_grad)
