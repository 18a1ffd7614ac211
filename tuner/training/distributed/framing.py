"""A value as the messages that carry it from one worker to another.

Each message costs Gloo three writes and as many wake-ups, whatever its size. So the first one holds the
head, and the packed text and payload as far as they fit. Gloo lets it arrive in a larger buffer.
"""

import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tuner.training.distributed.serialization import Packed, aligned, pack, unpack

_HEAD = struct.Struct("5q")
_FIRST_BYTES = 2**16
_CPU = torch.device("cpu")


class Head(NamedTuple):
    mark: int  # of the topic
    text: int
    payload: int
    sent: int  # bytes, to all peers in this exchange
    apart: tuple[int, ...]  # the lengths of the tensors that go by themselves

    @property
    def length(self) -> int:
        return _HEAD.size + 8 * len(self.apart)

    def write(self, first: Tensor) -> None:
        struct.pack_into(
            f"{self.length // 8}q", first.numpy().data, 0, *self[:4], len(self.apart), *self.apart
        )

    def places(self, carried_on: torch.device) -> tuple[slice | None, slice | None]:
        """Of the text and the payload within the first message, for those that are there."""
        text = slice(self.length, self.length + self.text)
        payload = slice(aligned(text.stop), aligned(text.stop) + self.payload)
        has_payload = self.payload and carried_on == _CPU and payload.stop <= _FIRST_BYTES
        return text if text.stop <= _FIRST_BYTES else None, payload if has_payload else None


class Envelope(NamedTuple):
    """`text` and `payload` are None unless they need a message of their own."""

    first: Tensor
    text: Tensor | None
    payload: Tensor | None
    apart: list[Tensor]
    carried_on: torch.device

    def open(self, *, copy: bool) -> Any:
        head = head_of(self.first)
        if not head.text:
            return None
        text, payload = (
            self.first[place or slice(0)] if own is None else own
            for own, place in zip((self.text, self.payload), head.places(self.carried_on), strict=True)
        )
        return unpack(Packed(text, payload, self.apart), copy=copy)


def seal(
    mark: int, values: Mapping[int, Any], device: torch.device, carried_on: torch.device
) -> tuple[dict[int, Envelope], int]:
    """An envelope for each rank, and the bytes in all of them. One value for many is packed once."""
    distinct = {id(value): value for value in values.values()}
    sealed = {key: _sealed(mark, value, device, carried_on) for key, value in distinct.items()}
    by_rank = {rank: sealed[id(value)] for rank, value in values.items()}
    sent = sum(
        part.numel()
        for each in by_rank.values()
        for part in (each.first, each.text, each.payload, *each.apart)
        if part is not None
    )
    for envelope in sealed.values():
        head_of(envelope.first)._replace(sent=sent).write(envelope.first)
    return by_rank, sent


def empty() -> Tensor:
    """For a first message to arrive in."""
    return _bytes(_FIRST_BYTES)


def head_of(first: Tensor) -> Head:
    data = first.numpy().data
    mark, text, payload, sent, apart = _HEAD.unpack_from(data)
    return Head(mark, text, payload, sent, struct.unpack_from(f"{apart}q", data, _HEAD.size))


def expect(first: Tensor, carried_on: torch.device) -> Envelope:
    """With room for whatever is still to come."""
    head = head_of(first)
    text, payload = head.places(carried_on)
    rest = _bytes(head.payload, carried_on) if head.payload and not payload else None
    return Envelope(
        first, None if text else _bytes(head.text), rest, list(map(_bytes, head.apart)), carried_on
    )


def _sealed(mark: int, value: Any, device: torch.device, carried_on: torch.device) -> Envelope:
    text, payload, apart = Packed(_bytes(0), _bytes(0), []) if value is None else pack(value, device)
    head = Head(mark, text.numel(), payload.numel(), 0, tuple(tensor.numel() for tensor in apart))
    places = head.places(carried_on)
    first = _bytes(max([head.length, *(place.stop for place in places if place)]))
    head.write(first)
    for part, place in zip((text, payload), places, strict=True):
        if place:
            first[place] = part
    rest = payload.to(carried_on) if head.payload and not places[1] else None
    return Envelope(first, None if places[0] else text, rest, apart, carried_on)


def _bytes(length: int, device: torch.device = _CPU) -> Tensor:
    return torch.empty(length, dtype=torch.uint8, device=device)
