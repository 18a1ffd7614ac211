"""Serializes any picklable value into flat byte tensors, and keeps its tensors' bits and strides.

`pickled` is the pickle, on the CPU. `payload` holds the tensors that are on the trial's device. It stays on
that device, so that gradients can go directly from one GPU to another. A large CPU tensor is not copied into
the payload: `large_tensors` holds a byte view of its memory.
"""

import io
import pickle
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tuner.training import tensor_lists

# The alignments of torch's allocators. Some kernels round differently on memory with another alignment.
CPU_ALIGNMENT, _GPU_ALIGNMENT = 64, 512

_LARGE_TENSOR_BYTES = 2**18  # below this size, a copy costs less than an extra message
_MAX_LARGE_TENSORS = 1024

_Layout = tuple[torch.dtype, tuple[int, ...], tuple[int, ...]]  # type, shape and strides


class Packed(NamedTuple):
    pickled: Tensor
    payload: Tensor
    large_tensors: list[Tensor]


def aligned(length: int, alignment: int = CPU_ALIGNMENT) -> int:
    return -(-length // alignment) * alignment


def pack(value: Any, device: torch.device) -> Packed:
    stream = io.BytesIO()
    pickler = _Pickler(stream, device)
    pickler.dump(value)
    payload = torch.empty(pickler.length, dtype=torch.uint8, device=device)
    views = _Views(payload)
    tensor_lists.copy([views.at(*place) for place in pickler.places], pickler.tensors)
    return Packed(torch.frombuffer(stream.getbuffer(), dtype=torch.uint8), payload, pickler.large_tensors)


def unpack(packed: Packed, *, copy: bool) -> Any:
    """Rebuild the value. Without `copy`, its tensors may be views of the payload."""
    views = _Views(packed.payload)

    def from_payload(start: int, layout: _Layout, to: str | None) -> Tensor:
        view = views.at(start, layout)
        return view.to(to, copy=copy) if copy or to else view

    def from_large_tensor(index: int, layout: _Layout) -> Tensor:
        dtype, shape, strides = layout
        return torch.empty(0, dtype=dtype).set_(
            packed.large_tensors[index].untyped_storage(), 0, shape, strides
        )

    rebuilders = {
        _payload_placeholder.__name__: from_payload,
        _large_tensor_placeholder.__name__: from_large_tensor,
    }
    return _Unpickler(io.BytesIO(packed.pickled.numpy().data), rebuilders).load()


class _Views:
    """Makes typed views of a payload, with one tensor operation for each."""

    def __init__(self, payload: Tensor) -> None:
        self._payload = payload
        self._typed: dict[torch.dtype, Tensor] = {}

    def at(self, start: int, layout: _Layout) -> Tensor:
        dtype, shape, strides = layout
        if dtype not in self._typed:
            self._typed[dtype] = self._payload.view(dtype)
        typed = self._typed[dtype]
        return typed.as_strided(shape, strides, typed.storage_offset() + start // dtype.itemsize)


def _payload_placeholder() -> None:
    """The pickle names this function for a tensor in the payload. `unpack` substitutes `from_payload`."""


def _large_tensor_placeholder() -> None:
    """The pickle names this function for a large tensor. `unpack` substitutes `from_large_tensor`."""


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, device: torch.device) -> None:
        super().__init__(stream, protocol=5)
        self.tensors: list[Tensor] = []
        self.places: list[tuple[int, _Layout]] = []  # of those tensors in the payload
        self.large_tensors: list[Tensor] = []
        self.length = 0
        self._device = device

    def reducer_override(self, value: Any) -> Any:
        plain = type(value) is Tensor and value.layout == torch.strided and not value.is_quantized
        if not plain or not value.numel():
            return NotImplemented
        # Keep the strides, even for a dimension of size 1, because torch chooses kernels and summation orders
        # by them.
        strides = (value if value.is_contiguous() else torch.empty_like(value)).stride()
        layout = value.dtype, tuple(value.shape), strides
        if (
            value.nbytes >= _LARGE_TENSOR_BYTES
            and len(self.large_tensors) < _MAX_LARGE_TENSORS
            and value.is_cpu
        ):
            can_send_without_copy = strides == value.stride() and not (value.is_conj() or value.is_neg())
            if can_send_without_copy:
                self.large_tensors.append(value.detach().as_strided([value.numel()], [1]).view(torch.uint8))
                return _large_tensor_placeholder, (len(self.large_tensors) - 1, layout)
        if value.device.type != self._device.type:
            return NotImplemented
        alignment = CPU_ALIGNMENT if value.is_cpu else _GPU_ALIGNMENT
        start, self.length = self.length, self.length + aligned(value.nbytes, alignment)
        self.tensors.append(value.detach() if value.requires_grad else value)
        self.places.append((start, layout))
        return _payload_placeholder, (
            start,
            layout,
            None if value.device == self._device else str(value.device),
        )


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, rebuilders: Mapping[str, object]) -> None:
        super().__init__(stream)
        self._rebuilders = rebuilders

    def find_class(self, module: str, name: str) -> Any:
        return self._rebuilders[name] if module == __name__ else super().find_class(module, name)
