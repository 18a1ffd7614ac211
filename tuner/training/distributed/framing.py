"""Splits a value into the Gloo or NCCL messages that carry it from one worker to another.

Each message costs Gloo three writes and three wake-ups, whatever its size. So the first message holds the
header, and also the pickle and the payload if they fit. Gloo allows the receive buffer to be larger than the
message, so the receiver need not know the length in advance.
"""

import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tuner.training.distributed.serialization import Packed, aligned, pack, unpack

_HEADER = struct.Struct("6q")
_FIRST_MESSAGE_BYTES = 2**16
_MAX_PINNED_BYTES = 2**28  # torch never returns pinned memory to the system
_CPU = torch.device("cpu")


class Header(NamedTuple):
    """The start of the first message. It tells the receiver which buffers to allocate for the rest."""

    topic_hash: int  # lets the receiver check that both workers are in the same collective call
    pickled: int  # length in bytes
    payload: int  # length in bytes
    sent: int  # the bytes that the sender sends to all its peers in this exchange
    uses_nccl: int  # 1 if it has a payload for any of them that stays on the GPU
    large_tensors: tuple[int, ...]  # the length of each tensor that is sent as a separate message

    @property
    def length(self) -> int:
        return _HEADER.size + 8 * len(self.large_tensors)

    def write(self, first: Tensor) -> None:
        struct.pack_into(
            f"{self.length // 8}q",
            first.numpy().data,
            0,
            *self[:5],
            len(self.large_tensors),
            *self.large_tensors,
        )

    def slices(self, transport_device: torch.device) -> tuple[slice | None, slice | None]:
        """Return where the pickle and the payload lie in the first message, or None if they do not."""
        pickled = slice(self.length, self.length + self.pickled)
        payload = slice(aligned(pickled.stop), aligned(pickled.stop) + self.payload)
        has_payload = self.payload and transport_device == _CPU and payload.stop <= _FIRST_MESSAGE_BYTES
        return pickled if pickled.stop <= _FIRST_MESSAGE_BYTES else None, payload if has_payload else None


class Frame(NamedTuple):
    """All the messages that carry one value to one worker.

    `pickled` and `payload` are None if they are empty or are part of the first message.
    """

    first: Tensor
    pickled: Tensor | None
    payload: Tensor | None
    large_tensors: list[Tensor]
    transport_device: torch.device

    def decode(self, device: torch.device, *, copy: bool) -> Any:
        header = read_header(self.first)
        if not header.pickled:
            return None
        pickled, payload = (
            self.first[span or slice(0)] if separate is None else separate
            for separate, span in zip(
                (self.pickled, self.payload), header.slices(self.transport_device), strict=True
            )
        )
        return unpack(Packed(pickled, payload.to(device, non_blocking=True), self.large_tensors), copy=copy)


def encode(
    topic_hash: int, values: Mapping[int, Any], device: torch.device, transport_device: torch.device
) -> tuple[dict[int, Frame], int]:
    """Return a frame for each destination rank, and the total bytes in all the frames.

    A value that goes to several ranks is serialized only once.
    """
    distinct = {id(value): value for value in values.values()}
    encoded = {
        key: _encode_one(topic_hash, value, device, transport_device) for key, value in distinct.items()
    }
    by_rank = {rank: encoded[id(value)] for rank, value in values.items()}
    sent = sum(
        part.numel()
        for each in by_rank.values()
        for part in (each.first, each.pickled, each.payload, *each.large_tensors)
        if part is not None
    )
    uses_nccl = any(frame.payload is not None and not frame.payload.is_cpu for frame in encoded.values())
    for frame in encoded.values():
        read_header(frame.first)._replace(sent=sent, uses_nccl=uses_nccl).write(frame.first)
    return by_rank, sent


def receive_buffer() -> Tensor:
    """Return a buffer that is large enough for any first message."""
    return _bytes(_FIRST_MESSAGE_BYTES)


def read_header(first: Tensor) -> Header:
    """Parse the header at the start of a first message."""
    data = first.numpy().data
    topic_hash, pickled, payload, sent, uses_nccl, count = _HEADER.unpack_from(data)
    large_tensors = struct.unpack_from(f"{count}q", data, _HEADER.size)
    return Header(topic_hash, pickled, payload, sent, uses_nccl, large_tensors)


def allocate_frame(first: Tensor, device: torch.device, transport_device: torch.device) -> Frame:
    """Return a frame with receive buffers for the messages that follow the first one."""
    header = read_header(first)
    pickled, payload = header.slices(transport_device)
    rest = (
        _payload_buffer(header.payload, device, transport_device) if header.payload and not payload else None
    )
    return Frame(
        first,
        None if pickled else _bytes(header.pickled),
        rest,
        list(map(_bytes, header.large_tensors)),
        transport_device,
    )


def _encode_one(topic_hash: int, value: Any, device: torch.device, transport_device: torch.device) -> Frame:
    pickled, payload, large_tensors = (
        Packed(_bytes(0), _bytes(0), []) if value is None else pack(value, device)
    )
    header = Header(
        topic_hash, pickled.numel(), payload.numel(), 0, 0, tuple(tensor.numel() for tensor in large_tensors)
    )
    slices = header.slices(transport_device)
    first = _bytes(max([header.length, *(span.stop for span in slices if span)]))
    header.write(first)
    for part, span in zip((pickled, payload), slices, strict=True):
        if span:
            first[span] = part
    rest = payload if header.payload and not slices[1] else None
    if rest is not None and device != transport_device:
        rest = _payload_buffer(header.payload, device, transport_device).copy_(rest)
    return Frame(first, None if slices[0] else pickled, rest, large_tensors, transport_device)


def _payload_buffer(length: int, device: torch.device, transport_device: torch.device) -> Tensor:
    """Host memory for a GPU's payload is pinned, which makes the copy several times faster."""
    is_pinned = device != transport_device and length <= _MAX_PINNED_BYTES
    return torch.empty(length, dtype=torch.uint8, device=transport_device, pin_memory=is_pinned)


def _bytes(length: int) -> Tensor:
    return torch.empty(length, dtype=torch.uint8, device=_CPU)
