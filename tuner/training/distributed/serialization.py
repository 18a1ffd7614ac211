"""Any picklable value as flat tensors of bytes, with its tensors' bits and layout kept.

The text is the pickle, on the CPU. The payload holds the tensors that are on the trial's device, and
stays there, so that gradients can go from one GPU to another directly. A large tensor on the CPU is not
copied into it, but goes apart, as its own memory.
"""

import io
import math
import pickle
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

# As torch's allocator aligns. Some kernels round differently on memory that is aligned otherwise.
ALIGNMENT = 64

_LEAST_BYTES_APART = 2**18  # below this, a copy is cheaper than a message
_MOST_APART = 1024

_Layout = tuple[torch.dtype, tuple[int, ...], tuple[int, ...]]  # type, shape and strides


class Packed(NamedTuple):
    text: Tensor
    payload: Tensor
    apart: list[Tensor]


def aligned(length: int) -> int:
    return -(-length // ALIGNMENT) * ALIGNMENT


def pack(value: Any, device: torch.device) -> Packed:
    stream = io.BytesIO()
    pickler = _Pickler(stream, device)
    pickler.dump(value)
    payload = torch.empty(pickler.length, dtype=torch.uint8, device=device)
    for start, layout, tensor in pickler.tensors:
        _view(payload, start, *layout).copy_(tensor)
    return Packed(torch.frombuffer(stream.getbuffer(), dtype=torch.uint8), payload, pickler.apart)


def unpack(packed: Packed, *, copy: bool) -> Any:
    """The value again. Without `copy`, its tensors may be views of the payload."""

    def from_payload(start: int, layout: _Layout, to: str) -> Tensor:
        return _view(packed.payload, start, *layout).to(to, copy=copy)

    def from_apart(index: int, layout: _Layout) -> Tensor:
        dtype, shape, strides = layout
        return torch.empty(0, dtype=dtype).set_(packed.apart[index].untyped_storage(), 0, shape, strides)

    rebuilders = {_in_payload.__name__: from_payload, _apart.__name__: from_apart}
    return _Unpickler(io.BytesIO(packed.text.numpy().data), rebuilders).load()


def _view(
    payload: Tensor, start: int, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...]
) -> Tensor:
    return payload[start : start + math.prod(shape) * dtype.itemsize].view(dtype).as_strided(shape, strides)


def _in_payload() -> None:
    """Stands in a pickle for the function that knows the payload."""


def _apart() -> None:
    """And this for the one that knows the tensors which came apart."""


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, device: torch.device) -> None:
        super().__init__(stream, protocol=5)
        self.tensors: list[tuple[int, _Layout, Tensor]] = []
        self.apart: list[Tensor] = []
        self.length = 0
        self._device = device

    def reducer_override(self, value: Any) -> Any:
        plain = type(value) is Tensor and value.layout == torch.strided and not value.is_quantized
        if not plain or not value.numel() or value.device.type != self._device.type:
            return NotImplemented
        # The strides are kept, even those of a dimension of size 1: kernels and orders of summing go by them.
        strides = (value if value.is_contiguous() else torch.empty_like(value)).stride()
        layout = value.dtype, tuple(value.shape), strides
        if value.nbytes >= _LEAST_BYTES_APART and len(self.apart) < _MOST_APART and value.is_cpu:
            is_its_memory = strides == value.stride() and not (value.is_conj() or value.is_neg())
            if is_its_memory:
                self.apart.append(value.detach().as_strided([value.numel()], [1]).view(torch.uint8))
                return _apart, (len(self.apart) - 1, layout)
        start, self.length = self.length, self.length + aligned(value.nbytes)
        self.tensors.append((start, layout, value.detach()))
        return _in_payload, (start, layout, str(value.device))


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, rebuilders: Mapping[str, object]) -> None:
        super().__init__(stream)
        self._rebuilders = rebuilders

    def find_class(self, module: str, name: str) -> Any:
        return self._rebuilders[name] if module == __name__ else super().find_class(module, name)
