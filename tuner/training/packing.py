"""Any picklable value as one flat tensor of bytes, with its tensors' bits and layout kept."""

import io
import pickle
import struct
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tuner.training.fingerprints import raw_bytes

# As torch's allocator aligns. Some kernels round differently on memory that is aligned otherwise.
_ALIGNMENT = 64


def pack(value: Any) -> Tensor:
    buffers: list[pickle.PickleBuffer] = []
    stream = io.BytesIO()
    _Pickler(stream, protocol=5, buffer_callback=buffers.append).dump(value)
    parts = [stream.getbuffer(), *(buffer.raw() for buffer in buffers)]
    lengths = [len(part) for part in parts]
    index = struct.pack(f"<{len(parts) + 1}q", len(parts), *lengths)
    starts = _starts([len(index), *lengths])
    packed = torch.empty(starts[-1] + lengths[-1], dtype=torch.uint8)
    target = packed.numpy()
    for start, part in zip(starts, [memoryview(index), *parts], strict=True):
        target[start : start + len(part)] = np.frombuffer(part, np.uint8)
    return packed


def unpack(packed: Tensor) -> Any:
    """The value again. Its CPU tensors use `packed`'s memory."""
    source = packed.numpy().data
    (count,) = struct.unpack_from("<q", source)
    lengths = struct.unpack_from(f"<{count}q", source, 8)
    starts = _starts([8 * (count + 1), *lengths])[1:]
    parts = [source[start : start + length] for start, length in zip(starts, lengths, strict=True)]
    return pickle.loads(parts[0], buffers=parts[1:])


def _starts(lengths: list[int]) -> list[int]:
    starts = [0]
    for length in lengths[:-1]:
        starts.append(starts[-1] + -(-length // _ALIGNMENT) * _ALIGNMENT)
    return starts


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if (
            type(value) is not Tensor
            or value.layout != torch.strided
            or value.is_quantized
            or not value.numel()
        ):
            return NotImplemented
        # Sent in memory order: a norm over a channels-last gradient sums in that order.
        dims = None if value.is_contiguous() else sorted(range(value.dim()), key=lambda d: -value.stride()[d])
        ordered = value if dims is None else value.permute(dims)
        buffer = pickle.PickleBuffer(raw_bytes(ordered).data)
        return _rebuild, (buffer, value.dtype, tuple(ordered.shape), dims, value.device.type)


def _rebuild(
    buffer: Any, dtype: torch.dtype, shape: tuple[int, ...], dims: list[int] | None, device: str
) -> Tensor:
    tensor = torch.frombuffer(buffer, dtype=dtype).view(shape)
    if dims is not None:
        tensor = tensor.permute([dims.index(dim) for dim in range(len(dims))])
    return tensor.to(device).detach()
