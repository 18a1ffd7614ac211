"""Any picklable value as two flat tensors of bytes, with its tensors' bits and layout kept.

The text is the pickle, on the CPU. The payload holds the tensors that are on the trial's device, and
stays there, so that gradients can go from one GPU to another directly.
"""

import io
import math
import pickle
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# As torch's allocator aligns. Some kernels round differently on memory that is aligned otherwise.
ALIGNMENT = 64

_Place = tuple[int, torch.dtype, tuple[int, ...], tuple[int, ...]]  # start, type, shape and strides


def aligned(length: int) -> int:
    return -(-length // ALIGNMENT) * ALIGNMENT


def pack(value: Any, device: torch.device) -> tuple[Tensor, Tensor]:
    stream = io.BytesIO()
    pickler = _Pickler(stream, device)
    pickler.dump(value)
    payload = torch.empty(pickler.length, dtype=torch.uint8, device=device)
    for place, tensor in pickler.tensors:
        _view(payload, *place).copy_(tensor)
    return torch.frombuffer(stream.getbuffer(), dtype=torch.uint8), payload


def unpack(text: Tensor, payload: Tensor, *, copy: bool) -> Any:
    """The value again. Without `copy`, its tensors are views of the payload."""

    def rebuild(place: _Place, to: str) -> Tensor:
        return _view(payload, *place).to(to, copy=copy)

    return _Unpickler(io.BytesIO(text.numpy().data), rebuild).load()


def _view(
    payload: Tensor, start: int, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...]
) -> Tensor:
    return payload[start : start + math.prod(shape) * dtype.itemsize].view(dtype).as_strided(shape, strides)


def _in_payload() -> None:
    """Stands in a pickle for the function that knows the payload."""


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, device: torch.device) -> None:
        super().__init__(stream, protocol=5)
        self.tensors: list[tuple[_Place, Tensor]] = []
        self.length = 0
        self._device = device

    def reducer_override(self, value: Any) -> Any:
        plain = type(value) is Tensor and value.layout == torch.strided and not value.is_quantized
        if not plain or not value.numel() or value.device.type != self._device.type:
            return NotImplemented
        # The strides are kept, even those of a dimension of size 1: kernels and orders of summing go by them.
        strides = (value if value.is_contiguous() else torch.empty_like(value)).stride()
        place = self.length, value.dtype, tuple(value.shape), strides
        self.tensors.append((place, value.detach()))
        self.length += aligned(value.nbytes)
        return _in_payload, (place, str(value.device))


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, rebuild: Callable[..., Tensor]) -> None:
        super().__init__(stream)
        self._rebuild = rebuild

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._rebuild if found is _in_payload else found
